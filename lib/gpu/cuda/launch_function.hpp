#pragma once

#include <cstdint>

#include <cohort/core/device.hpp>

namespace cohort::detail::gpu {

/// Launches a `__global__` function whose parameters are `*kernel` and `blocks`. The grid may be
/// smaller than `blocks`.
void launch_function(const void* function, const void* kernel, std::int64_t blocks, Stream stream);

/// Notes such a function for `load_kernels`, while the program starts. Needs no CUDA.
bool list_kernel(const void* function) noexcept;

/// CUDA loads a kernel at its first launch, for which it may wait for the whole GPU and hold up the
/// other threads' calls. Behind a collective whose peer has failed, that would never end. So this
/// loads them all, the first time that it is called.
void load_kernels();

}  // namespace cohort::detail::gpu
