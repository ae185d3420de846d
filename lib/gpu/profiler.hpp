#pragma once

namespace cohort::detail::gpu {

/// From now on, shows spans to the GPU profiler that the process runs under, if there is one. It
/// does not start a GPU. The folders cuda/ and absent/ define it.
void look_for_profiler() noexcept;

}  // namespace cohort::detail::gpu
