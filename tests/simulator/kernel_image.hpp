#pragma once

#include <cstddef>
#include <cstdint>

namespace cohort::simulator {

/// What the simulated `cudaLaunchKernel` takes in place of a `__global__` function.
struct KernelImage {
  const char* name;
  std::size_t kernel_bytes;
  void (*run)(const void* kernel, std::int64_t blocks);
};

}  // namespace cohort::simulator
