#pragma once

// Vectors of COHORT_VECTOR_BYTES. Each source that includes this is compiled for its own
// instruction set. So all here is local to that source, and calls no inline function of the
// standard library, whose one copy in the program might then be that source's.

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <cstdint>
#include <type_traits>

// Without optimisation, each inlined copy would take stack of its own.
#if defined(__OPTIMIZE__)
#define COHORT_INLINE [[gnu::always_inline]] inline
#else
#define COHORT_INLINE inline
#endif

namespace cohort::detail::surrogate {
namespace {

template <class T, int Bytes>
struct VectorType {
  using Type [[gnu::vector_size(Bytes)]] = T;
};

template <class T, int Bytes = COHORT_VECTOR_BYTES>
using Vector = typename VectorType<T, Bytes>::Type;
using Floats = Vector<float>;
using Doubles = Vector<double>;

template <class V>
constexpr bool is_single = std::is_same_v<V, Floats>;
template <class V>
using Scalar = std::conditional_t<is_single<V>, float, double>;
template <class V>
using Word = std::conditional_t<is_single<V>, std::uint32_t, std::uint64_t>;
template <class V>
using Words = Vector<Word<V>>;
template <class T>
constexpr std::int64_t lanes = COHORT_VECTOR_BYTES / sizeof(T);

template <class V>
COHORT_INLINE V splat(Scalar<V> value) {
  return value - V{};
}

template <class T>
COHORT_INLINE Vector<T> load(const T* from) {
  Vector<T> x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

template <class T, class V>
COHORT_INLINE void store(T* to, V x) {
  __builtin_memcpy(to, &x, sizeof x);
}

template <class V>
COHORT_INLINE Words<V> bits_of(V x) {
  return __builtin_bit_cast(Words<V>, x);
}

template <class V>
COHORT_INLINE V from_bits(Words<V> bits) {
  return __builtin_bit_cast(V, bits);
}

// `fma` is a * b + c, rounded once where the CPU can. `at_most` and `at_least` pass on NaN in x.
// clang-format off
#if COHORT_VECTOR_BYTES == 64
// The forms without a mask draw a false warning from GCC 12.
COHORT_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
COHORT_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }
COHORT_INLINE Floats at_most(Floats x, Floats top) { return _mm512_maskz_min_ps(0xFFFF, top, x); }
COHORT_INLINE Doubles at_most(Doubles x, Doubles top) { return _mm512_maskz_min_pd(0xFF, top, x); }
COHORT_INLINE Floats at_least(Floats x, Floats low) { return _mm512_maskz_max_ps(0xFFFF, low, x); }
COHORT_INLINE Doubles at_least(Doubles x, Doubles low) { return _mm512_maskz_max_pd(0xFF, low, x); }
#elif COHORT_VECTOR_BYTES == 32
COHORT_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
COHORT_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) { return _mm256_fmadd_pd(a, b, c); }
COHORT_INLINE Floats at_most(Floats x, Floats top) { return _mm256_min_ps(top, x); }
COHORT_INLINE Doubles at_most(Doubles x, Doubles top) { return _mm256_min_pd(top, x); }
COHORT_INLINE Floats at_least(Floats x, Floats low) { return _mm256_max_ps(low, x); }
COHORT_INLINE Doubles at_least(Doubles x, Doubles low) { return _mm256_max_pd(low, x); }
#else
#if defined(__aarch64__)
COHORT_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
COHORT_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }
#else
template <class V> COHORT_INLINE V fma(V a, V b, V c) { return a * b + c; }
#endif
template <class V> COHORT_INLINE V at_most(V x, V top) { return top < x ? top : x; }
template <class V> COHORT_INLINE V at_least(V x, V low) { return low > x ? low : x; }
#endif
// clang-format on

template <class V>
COHORT_INLINE Words<V> sign_bit(V x) {
  return bits_of(x) & (Word<V>{1} << (8 * sizeof(Word<V>) - 1));
}

template <class V>
COHORT_INLINE V magnitude(V x) {
  return from_bits<V>(bits_of(x) & (~Word<V>{0} >> 1));
}

/// `y`, which is not negative, with the sign of `x`.
template <class V>
COHORT_INLINE V with_sign_of(V x, V y) {
  return from_bits<V>(bits_of(y) | sign_bit(x));
}

/// The first `count` lanes of `x`, and then those of `rest`.
template <class V>
COHORT_INLINE V first_lanes(V x, std::int64_t count, V rest) {
  static constexpr Scalar<V> positions[]{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(positions) < splat<V>(static_cast<Scalar<V>>(count)) ? x : rest;
}

/// Partial results that fill 64 bytes, whatever the vectors' width, so that sums have one order.
inline constexpr int line_bytes = 64;
inline constexpr int line_vectors = line_bytes / COHORT_VECTOR_BYTES;
template <class T>
constexpr std::int64_t line_lanes = line_bytes / sizeof(T);

template <class T, int Bytes, class Combine>
COHORT_INLINE T fold_halves(Vector<T, Bytes> x, Combine combine) {
  if constexpr (Bytes == 2 * sizeof(T)) {
    return combine(T{x[0]}, T{x[1]});
  } else {
    Vector<T, Bytes / 2> halves[2];
    __builtin_memcpy(&halves, &x, Bytes);
    return fold_halves<T, Bytes / 2>(combine(halves[0], halves[1]), combine);
  }
}

/// Combines the upper half of a line with the lower, until one number is left.
template <class T, class Combine>
COHORT_INLINE T fold_line(const Vector<T>* x, Combine combine) {
  constexpr int bytes = COHORT_VECTOR_BYTES;
  if constexpr (line_vectors == 1) {
    return fold_halves<T, bytes>(x[0], combine);
  } else if constexpr (line_vectors == 2) {
    return fold_halves<T, bytes>(combine(x[0], x[1]), combine);
  } else {
    return fold_halves<T, bytes>(combine(combine(x[0], x[2]), combine(x[1], x[3])), combine);
  }
}

}  // namespace
}  // namespace cohort::detail::surrogate
