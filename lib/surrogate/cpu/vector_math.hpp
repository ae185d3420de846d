#pragma once

// Elementary functions of vectors, to a few units in the last place. Each polynomial is the
// Chebyshev interpolant of the function that its comment names.

#include <numbers>

#include "surrogate/cpu/vector.hpp"

namespace cohort::detail::surrogate {
namespace {

/// c0 + c1 x + c2 x^2 + ...
template <class V, class... Rest>
COHORT_INLINE V polynomial(V x, double c0, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return splat<V>(c0);
  } else {
    return fma(polynomial(x, rest...), x, splat<V>(c0));
  }
}

template <class V>
constexpr int fraction_bits = is_single<V> ? 23 : 52;
template <class V>
constexpr int exponent_bias = is_single<V> ? 127 : 1023;

/// Beside this a number's last place is worth one, so adding it rounds, and leaves the integer in
/// the low bits.
template <class V>
constexpr Scalar<V> rounder = is_single<V> ? 0x1.8p23 : 0x1.8p52;

/// ln 2 in two parts, the first short enough for its products with exponents to be exact.
template <class V>
constexpr double ln2_high = is_single<V> ? 0x1.62ep-1 : 0x1.62e42feep-1;
template <class V>
constexpr double ln2_low = is_single<V> ? std::numbers::ln2 - 0x1.62ep-1 : 0x1.a39ef35793c76p-33;

template <class V>
COHORT_INLINE V infinity() {
  return splat<V>(__builtin_inf());
}

/// 2^n, from n + `rounder` + `exponent_bias`.
template <class V>
COHORT_INLINE V power_of_two(V shifted) {
  return from_bits<V>(bits_of(shifted) << fraction_bits<V>);
}

/// exp(x) = 2^n (1 + excess).
template <class V>
struct SplitExp {
  V n;
  V shifted;  ///< For `power_of_two`.
  V excess;
};

template <class V>
COHORT_INLINE SplitExp<V> split_exp(V x) {
  const V shift = splat<V>(rounder<V> + exponent_bias<V>);
  const V shifted = fma(x, splat<V>(std::numbers::log2e), shift);
  const V n = shifted - shift;
  const V r = fma(n, splat<V>(-ln2_low<V>), fma(n, splat<V>(-ln2_high<V>), x));
  V tail;  // (exp(r) - 1 - r) / r^2
  if constexpr (is_single<V>) {
    tail = polynomial(r, 0.5, 0.16666577, 0.0416665547, 0.00836317307, 0.00139261761);
  } else {
    tail = polynomial(r, 0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326141,
                      0.0013888888888883752, 0.00019841269874800493, 2.4801587325533363e-05,
                      2.7557255425746435e-06, 2.7557273661348637e-07, 2.510520637395701e-08,
                      2.0914679376583935e-09);
  }
  return {n, shifted, fma(r * r, tail, r)};
}

/// exp(x), for x that is not far above the largest with a finite result.
template <class V>
COHORT_INLINE V bounded_exp(V x) {
  const SplitExp<V> parts = split_exp(at_least(x, splat<V>(is_single<V> ? -104 : -746)));
#if COHORT_VECTOR_BYTES == 64
  if constexpr (is_single<V>) {
    return _mm512_maskz_scalef_ps(0xFFFF, parts.excess + 1, parts.n);
  } else {
    return _mm512_maskz_scalef_pd(0xFF, parts.excess + 1, parts.n);
  }
#else
  // Scaling in two steps reaches subnormal numbers and infinity.
  const V shift = splat<V>(rounder<V> + exponent_bias<V>);
  const V half = fma(parts.n, splat<V>(0.5), shift);
  return (parts.excess + 1) * power_of_two(half) * power_of_two(parts.shifted - (half - shift));
#endif
}

template <class V>
COHORT_INLINE V exp_of(V x) {
  return bounded_exp(at_most(x, splat<V>(is_single<V> ? 89 : 710)));
}

/// exp(x) - 1, for x up to 80 in magnitude.
template <class V>
COHORT_INLINE V bounded_expm1(V x) {
  const SplitExp<V> parts = split_exp(x);
  const V scale = power_of_two(parts.shifted);
  return fma(scale, parts.excess, scale - 1);
}

template <class V>
COHORT_INLINE V tanh_of(V x) {
  const V limited = at_most(magnitude(x), splat<V>(20));
  const V grown = bounded_expm1(limited + limited);
  return with_sign_of(x, grown / (grown + 2));
}

template <class V>
COHORT_INLINE V sigmoid_of(V x) {
  const V small = bounded_exp(-magnitude(x));
  return (x < 0 ? small : splat<V>(1)) / (small + 1);
}

template <class V>
COHORT_INLINE V elu_of(V x, V alpha) {
  return x < 0 ? alpha * bounded_expm1(at_most(at_least(x, splat<V>(-80)), V{})) : x;
}

/// `x` times a gate that is 0 at minus infinity, where the product is then 0 too.
template <class V>
COHORT_INLINE V gated(V x, V gate) {
  return at_least(x, splat<V>(-1e4)) * gate;
}

/// log(x) + `shift` ln 2, for a positive normal number.
template <class V>
COHORT_INLINE V normal_log(V x, V shift) {
  // x = 2^n (1 + f), with 1 + f from sqrt(1/2) to sqrt(2).
  const Words<V> one = bits_of(splat<V>(1));
  const Words<V> biased =
      (bits_of(x) + (one - bits_of(splat<V>(std::numbers::sqrt2 / 2)))) >> fraction_bits<V>;
  const V f = from_bits<V>(bits_of(x) + one - (biased << fraction_bits<V>)) - 1;
  const V n = from_bits<V>(biased + bits_of(splat<V>(rounder<V>))) -
              splat<V>(rounder<V> + exponent_bias<V>) + shift;
  const V s = f / (f + 2);
  const V w = s * s;
  V tail;  // (2 atanh(s) / s - 2) / w
  if constexpr (is_single<V>) {
    tail = polynomial(w, 0.66666685, 0.399887806, 0.295799494);
  } else {
    tail = polynomial(w, 0.666666666666667, 0.39999999999899505, 0.28571428625975487,
                      0.2222221113479508, 0.18182889125261723, 0.15331721600556042,
                      0.14616449685043406);
  }
  return fma(n, splat<V>(ln2_high<V>), fma(s, fma(w, tail, -f), n * splat<V>(ln2_low<V>)) + f);
}

template <class V>
COHORT_INLINE V log_of(V x) {
  const auto is_tiny = x < splat<V>(0x1p-100);
  const V y = normal_log(is_tiny ? x * splat<V>(0x1p60) : x, is_tiny ? splat<V>(-60) : V{});
  const V not_positive = x == 0 ? -infinity<V>() : splat<V>(__builtin_nan(""));
  return x > 0 ? (x < infinity<V>() ? y : x) : not_positive;
}

template <class V>
COHORT_INLINE V softplus_of(V x) {
  const V small = bounded_exp(-magnitude(x));
  const V sum = small + 1;
  // The last term restores what the sum has rounded away.
  return at_least(x, V{}) + (normal_log(sum, V{}) + (small - (sum - 1)) / sum);
}

/// erfc(z) exp(z^2), for z from 0 to where erfc underflows.
template <class V>
COHORT_INLINE V scaled_erfc(V z) {
  const V t = 2 / (z + 2);
  const V u = t - splat<V>(0.5);
  if constexpr (is_single<V>) {  // The result over t
    return t * polynomial(u, 0.510791355, 0.687160717, 0.5589435, 0.145765257, -0.172043595,
                          -0.103566001, 0.0979481375, 0.0527912313, -0.0752367374, -0.0105244911,
                          0.0332771375);
  } else {
    return t * polynomial(u, 0.5107913526210115, 0.6871606844138141, 0.5589441851121232,
                          0.14576892602597516, -0.17208529511810824, -0.10366696087912518,
                          0.0988995859954744, 0.053586935388417134, -0.08487340806311482,
                          -0.008798653939358685, 0.07396883571086113, -0.03497762450591339,
                          -0.04442709089112368, 0.0661557787521817, -0.0093464770272098,
                          -0.06081090995424381, 0.0670161483120225, 0.006306404066435631,
                          -0.0849401308884882, 0.06196410858991279, 0.04304992803263153,
                          -0.07147531092998723, 0.003223743915394772, 0.020605673281806455);
  }
}

template <class V>
COHORT_INLINE V erf_of(V x) {
  const V z = at_most(magnitude(x), splat<V>(6));
  const V w = z * z;
  V near;  // erf(z) / z, for z up to 1
  if constexpr (is_single<V>) {
    near = polynomial(w, 1.12837917, -0.376126267, 0.112835947, -0.026854212, 0.00518908742,
                      -0.000801686429, 7.87587506e-05);
  } else {
    near = polynomial(w, 1.1283791670955126, -0.37612638903183543, 0.11283791670945006,
                      -0.02686617064323777, 0.0052239776071164225, -0.0008548325975389692,
                      0.00012055294904839707, -1.492473690741966e-05, 1.6447424703317362e-06,
                      -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10);
  }
  return with_sign_of(x, z < 1 ? z * near : 1 - scaled_erfc(z) * bounded_exp(-w));
}

/// From the normal distribution's tail, so that it stays accurate far below zero.
template <class V>
COHORT_INLINE V gelu_of(V x) {
  const V z = magnitude(x) * splat<V>(std::numbers::sqrt2 / 2);
  const V tail = scaled_erfc(z) * splat<V>(0.5) * bounded_exp(x * splat<V>(-0.5) * x);
  return gated(x, x < 0 ? tail : 1 - tail);
}

/// The sine, or the cosine. Lanes too large for the reduction go to the C library.
template <bool Cosine, class V>
COHORT_INLINE V sine_of(V x) {
  // x = k pi / 2 + r, where k is even for the sine and odd for the cosine.
  const V shifted = fma(x, splat<V>(std::numbers::inv_pi), splat<V>(Cosine ? 0.5 : 0)) + rounder<V>;
  const V k = fma(shifted - rounder<V>, splat<V>(-2), splat<V>(Cosine ? 1 : 0));
  V r;
  V tail;  // (sin(r) / r - 1) / r^2
  if constexpr (is_single<V>) {
    r = fma(k, splat<V>(0x1.fb4p-12), fma(k, splat<V>(0x1.92p0), x));
    r = fma(k, splat<V>(0x1.68c234p-39), fma(k, splat<V>(0x1.444p-24), r));
    tail = polynomial(r * r, -0.166666667, 0.00833333275, -0.000198410811, 2.75360497e-06,
                      -2.40706577e-08);
  } else {
    r = fma(k, splat<V>(0x1.0b4611a6p-34), fma(k, splat<V>(0x1.921fb544p0), x));
    r = fma(k, splat<V>(0x1.3198a2e037073p-69), r);
    tail = polynomial(r * r, -0.16666666666666666, 0.008333333333333333, -0.00019841269841269803,
                      2.7557319223970366e-06, -2.5052108382236485e-08, 1.6059043464982344e-10,
                      -7.647138381112494e-13, 2.8104490805984874e-15, -8.00395186685969e-18);
  }
  const Words<V> flip = bits_of(shifted) << (8 * sizeof(Word<V>) - 1);
  V y = from_bits<V>(bits_of(fma(r * r * r, tail, r)) ^ flip);

  const V excess = magnitude(x) > splat<V>(is_single<V> ? 8e3 : 1e6) ? splat<V>(1) : V{};
  if (fold_halves<Scalar<V>, sizeof(V)>(excess, [](auto a, auto b) { return a + b; }) > 0) {
    for (int i = 0; i < lanes<Scalar<V>>; ++i) {
      if (excess[i] > 0) y[i] = Cosine ? __builtin_cos(x[i]) : __builtin_sin(x[i]);
    }
  }
  return y;
}

}  // namespace
}  // namespace cohort::detail::surrogate
