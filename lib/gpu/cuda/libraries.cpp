#include "gpu/cuda/libraries.hpp"

#include <dlfcn.h>

#include "core/error/report.hpp"

namespace cohort::detail::gpu {

void* vendor_symbol(const std::string& library, const char* name) {
  // Never closed: the library's threads and kernels may outlive any owner.
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle == nullptr) {
    handle = dlopen((COHORT_CUDA_LIBRARY_DIR "/" + library).c_str(), RTLD_LAZY | RTLD_LOCAL);
  }
  if (handle == nullptr) {
    fail<DeviceError>("cuda: cannot load {} ({}); add its directory to LD_LIBRARY_PATH", library,
                      dlerror());
  }
  void* symbol = dlsym(handle, name);
  if (symbol == nullptr) fail<DeviceError>("cuda: {} has no function {}", library, name);
  return symbol;
}

bool has_current_context() {
  const auto get_current =
      reinterpret_cast<int (*)(void**)>(vendor_symbol("libcuda.so.1", "cuCtxGetCurrent"));
  void* context = nullptr;
  return get_current(&context) == 0 && context != nullptr;
}

}  // namespace cohort::detail::gpu
