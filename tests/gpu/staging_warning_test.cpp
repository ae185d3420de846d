// A program of its own, since a process warns only once. All its ranks share one GPU.

#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

TEST(Staging, OfMessagesIsAnnouncedOnceWithTheRanks) {
  REQUIRE_RANKS(3);
  Tensor data = Tensor::ones({4}, DType::float32, Device::cuda);
  const auto warnings_of_a_message = [&] {
    testing::internal::CaptureStderr();
    if (world().rank() == 2) send(world(), data, 1);
    if (world().rank() == 1) recv(world(), data, 2);
    return testing::internal::GetCapturedStderr();
  };
  const std::string first = warnings_of_a_message();
  if (world().rank() == 1) {
    EXPECT_THAT(first, testing::HasSubstr("slower than NCCL: ranks 1 and 2 share a GPU"));
  } else {
    EXPECT_EQ(first, "");
  }
  EXPECT_EQ(warnings_of_a_message(), "");
}

}  // namespace
}  // namespace cohort::test
