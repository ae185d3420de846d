#pragma once

#include "gpu/cuda/launch_function.hpp"
#include "gpu/kernel.hpp"

namespace cohort::detail::gpu {

template <class Kernel>
__global__ void __launch_bounds__(block_threads)
    run_kernel(const __grid_constant__ Kernel kernel, std::int64_t blocks) {
  __shared__ typename Kernel::Shared shared;
  const int phases = kernel.phases();
  for (std::int64_t block = blockIdx.x; block < blocks; block += gridDim.x) {
    for (int phase = 0; phase < phases; ++phase) {
      kernel(Thread{block, static_cast<int>(threadIdx.x)}, phase, shared);
      if (phases > 1) __syncthreads();
    }
  }
}

template <class Kernel>
inline const bool is_listed = list_kernel(reinterpret_cast<const void*>(&run_kernel<Kernel>));

template <class Kernel>
void launch(Stream stream, std::int64_t blocks, const Kernel& kernel) {
  static_assert(sizeof(Kernel) <= max_kernel_bytes);
  static_cast<void>(is_listed<Kernel>);
  launch_function(reinterpret_cast<const void*>(&run_kernel<Kernel>), &kernel, blocks, stream);
}

}  // namespace cohort::detail::gpu
