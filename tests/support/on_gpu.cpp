#include <cuda_runtime_api.h>

#include <thread>

#include <cohort/core/error.hpp>

#include "gpu/gpu.hpp"
#include "support/gpu_test.hpp"

namespace cohort::test {

bool is_simulated() { return false; }
std::int64_t host_synchronizations() { return 0; }
std::int64_t kernel_launches() { return 0; }

void stall_gpu(std::chrono::milliseconds time) {
  const auto sleep = [](void* milliseconds) {
    std::this_thread::sleep_for(
        std::chrono::milliseconds(reinterpret_cast<std::intptr_t>(milliseconds)));
  };
  detail::gpu::bind();
  const cudaError_t status =
      cudaLaunchHostFunc(static_cast<cudaStream_t>(cuda::current_stream().handle), sleep,
                         reinterpret_cast<void*>(time.count()));
  if (status != cudaSuccess) throw DeviceError(cudaGetErrorString(status));
}

}  // namespace cohort::test
