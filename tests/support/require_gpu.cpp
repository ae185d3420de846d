#include <gtest/gtest.h>

#include "gpu/gpu.hpp"

namespace cohort::test {
namespace {

/// Skips every test, with the line that CTest looks for. CUDA must not be called before `main`.
class RequireGpu : public testing::Environment {
  void SetUp() override {
    if (!cuda::is_available())
      GTEST_SKIP() << "skipped: needs a GPU, but " << detail::gpu::absence();
  }
};

[[maybe_unused]] const auto* const registered = testing::AddGlobalTestEnvironment(new RequireGpu);

}  // namespace
}  // namespace cohort::test
