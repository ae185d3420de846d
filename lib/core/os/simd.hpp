#pragma once

#include <cstdint>

/// Promises that a loop's iterations are independent. Operands may still be the very same array.
#if defined(__clang__)
#define COHORT_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define COHORT_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace cohort::detail::inline core {

enum class Simd : std::uint8_t { baseline, avx2, avx512 };

Simd detect_simd();

/// The widest vector instructions that this CPU has and `COHORT_SIMD` allows.
inline Simd simd_level() {
  static const Simd level = detect_simd();
  return level;
}

#if defined(__x86_64__)
template <class Loop>
[[gnu::target("avx2"), gnu::flatten]] void run_avx2(Loop loop) {
  loop();
}

template <class Loop>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl"), gnu::flatten]] void run_avx512(Loop loop) {
  loop();
}
#endif

/// Runs `loop`, compiled once for each instruction set. The library is built without fused
/// multiply-adds, so every version gives the same bits and unlike hosts stay in step.
/// Capture by value: the compiler must see that stores cannot change the loop's bounds.
template <class Loop>
void vectorized(Loop loop) {
#if defined(__x86_64__)
  if (simd_level() == Simd::avx512) return run_avx512(loop);
  if (simd_level() == Simd::avx2) return run_avx2(loop);
#endif
  loop();
}

}  // namespace cohort::detail::inline core
