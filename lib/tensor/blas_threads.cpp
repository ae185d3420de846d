#include "tensor/blas_threads.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>

namespace cohort::detail::tensor {
namespace {

struct BlasInterface {
  const char* setter;
  const char* getter;
  std::array<const char*, 6> variables;  ///< Beside `OMP_NUM_THREADS`, which all obey.
  bool has_64_bit_count = false;
};

/// FlexiBLAS comes first, since it has the other libraries' functions too. OpenMP comes last, and
/// serves Cray LibSci and any other that has no functions of its own.
constexpr std::array<BlasInterface, 6> blas_interfaces{{
    {"flexiblas_set_num_threads",
     "flexiblas_get_num_threads",
     {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "MKL_NUM_THREADS",
      "BLIS_NUM_THREADS"}},
    {"openblas_set_num_threads",
     "openblas_get_num_threads",
     {"OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS"}},
    {"MKL_Set_Num_Threads", "MKL_Get_Max_Threads", {"MKL_NUM_THREADS", "MKL_DOMAIN_NUM_THREADS"}},
    {"bli_thread_set_num_threads",
     "bli_thread_get_num_threads",
     {"BLIS_NUM_THREADS", "BLIS_JC_NT", "BLIS_PC_NT", "BLIS_IC_NT", "BLIS_JR_NT", "BLIS_IR_NT"},
     true},
    {"armpl_set_num_threads", "omp_get_max_threads", {"OMP_NUM_THREADS"}},
    {"omp_set_num_threads", "omp_get_max_threads", {"OMP_NUM_THREADS"}},
}};

const BlasInterface* find_blas_interface() {
  for (const BlasInterface& each : blas_interfaces) {
    if (blas_function(each.setter) != nullptr) return &each;
  }
  return nullptr;
}

bool is_variable_set(const char* name) {
  const char* const value = name != nullptr ? std::getenv(name) : nullptr;
  return value != nullptr && *value != '\0';
}

}  // namespace

void* blas_function(const char* name) {
  Dl_info origin{};
  void* const product = dlsym(RTLD_DEFAULT, "cblas_sgemm");
  if (product == nullptr || dladdr(product, &origin) == 0) return nullptr;
  void* const library = dlopen(origin.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  void* const function = dlsym(library, name);
  dlclose(library);
  return function;
}

BlasThreads blas_threads() {
  const BlasInterface* const blas = find_blas_interface();
  void* const getter = blas != nullptr ? blas_function(blas->getter) : nullptr;
  if (getter == nullptr) return {};
  const std::int64_t count = blas->has_64_bit_count ? reinterpret_cast<std::int64_t (*)()>(getter)()
                                                    : reinterpret_cast<int (*)()>(getter)();
  return {static_cast<int>(std::max<std::int64_t>(count, 0)), blas->variables.front()};
}

void limit_blas_threads(int count) {
  const BlasInterface* const blas = find_blas_interface();
  if (blas == nullptr || is_variable_set("OMP_NUM_THREADS") ||
      std::ranges::any_of(blas->variables, is_variable_set))
    return;
  void* const setter = blas_function(blas->setter);
  if (setter == nullptr) return;
  blas->has_64_bit_count ? reinterpret_cast<void (*)(std::int64_t)>(setter)(count)
                         : reinterpret_cast<void (*)(int)>(setter)(count);
}

}  // namespace cohort::detail::tensor
