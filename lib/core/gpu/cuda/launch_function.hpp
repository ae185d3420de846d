#pragma once

#include <cstdint>

#include <cohort/core/device.hpp>

namespace cohort::detail::gpu {

/// Launches a `__global__` function whose parameters are `*kernel` and `blocks`. The grid may be
/// smaller than `blocks`.
void launch_function(const void* function, const void* kernel, std::int64_t blocks, Stream stream);

}  // namespace cohort::detail::gpu
