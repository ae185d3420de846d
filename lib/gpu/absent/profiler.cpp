// The profiler of a build without NVTX.

#include "gpu/profiler.hpp"

namespace cohort::detail::gpu::profiler {

bool is_attached() noexcept { return false; }
std::uint64_t start_range(const char*) noexcept { return 0; }
void end_range(std::uint64_t) noexcept {}

}  // namespace cohort::detail::gpu::profiler
