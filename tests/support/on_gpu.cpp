#include <cstdio>
#include <cstdlib>

#include "core/gpu/gpu.hpp"
#include "support/gpu_test.hpp"

namespace cohort::test {
namespace {

/// Ends the program before `main`, and so before MPI starts, with the line that CTest looks for.
const struct SkipWithoutGpu {
  SkipWithoutGpu() {
    if (cuda::is_available()) return;
    std::printf("skipped: needs a GPU, but %s\n", detail::gpu::absence().c_str());
    std::exit(0);
  }
} skip_without_gpu;

}  // namespace

bool is_simulated() { return false; }
std::int64_t host_synchronizations() { return 0; }
std::int64_t kernel_launches() { return 0; }

}  // namespace cohort::test
