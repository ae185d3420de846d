#include "comm/transport/nccl/library.hpp"

#include <cohort/core/error.hpp>

#include "gpu/cuda/libraries.hpp"

namespace cohort::detail::comm {

void* nccl_symbol(const char* name) {
  // By name first, which finds a copy that the program has loaded, such as LibTorch's.
  try {
    return gpu::vendor_symbol("libnccl.so.2", name);
  } catch (const DeviceError&) {
    return gpu::vendor_symbol(COHORT_NCCL_LIBRARY, name);
  }
}

}  // namespace cohort::detail::comm
