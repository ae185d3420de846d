#include "core/os/simd.hpp"

#include <algorithm>

#include "core/os/environment.hpp"

namespace cohort::detail::inline core {

Simd detect_simd() {
  Simd level = Simd::baseline;
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2")) level = Simd::avx2;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    level = Simd::avx512;
  }
#endif
  const auto limit = read_environment().simd;
  return limit ? std::min(level, static_cast<Simd>(*limit)) : level;
}

}  // namespace cohort::detail::inline core
