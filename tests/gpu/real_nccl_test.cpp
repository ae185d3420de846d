// All that the real NCCL can show without a GPU.

#include <dlfcn.h>
#include <gtest/gtest.h>

#include "comm/transport/nccl/communicator.hpp"

namespace cohort::test {
namespace {

bool is_loaded() { return dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD) != nullptr; }

TEST(RealNccl, IsLoadedOnDemandAndHasEveryFunctionThatCohortCalls) {
  EXPECT_FALSE(is_loaded());
  EXPECT_GT(detail::comm::nccl_version(), 0);
  EXPECT_TRUE(is_loaded());
  EXPECT_NO_THROW(detail::comm::load_nccl());
}

}  // namespace
}  // namespace cohort::test
