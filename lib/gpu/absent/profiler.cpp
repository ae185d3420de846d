// The profiler of a build without NVTX.

#include "gpu/profiler.hpp"

namespace cohort::detail::gpu {

void look_for_profiler() noexcept {}

}  // namespace cohort::detail::gpu
