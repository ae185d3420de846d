#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

#include <cohort/core/device.hpp>

/// Elementary functions for kernels. The float32 ones have no calls or branches, so loops over
/// them vectorise; the float64 ones are the C library's.
namespace cohort::kernels::math {

/// c0 + c1 x + c2 x^2 + ...
template <class T, class... Rest>
COHORT_HOST_DEVICE inline T polynomial(T x, T c0, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return c0;
  } else {
    return c0 + x * polynomial(x, rest...);
  }
}

/// Passes NaN through.
template <class T>
COHORT_HOST_DEVICE inline T clamp(T x, T low, T high) {
  const T raised = x < low ? low : x;
  return raised > high ? high : raised;
}

COHORT_HOST_DEVICE inline float power_of_two(std::int32_t exponent) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(exponent + 127) << 23);
}

/// exp(x) = 2^exponent * (1 + excess).
struct SplitExp {
  std::int32_t exponent;
  float excess;
};

COHORT_HOST_DEVICE inline SplitExp split_exp(float x) {
  // Beside this constant a float's last place is worth one, so the addition rounds for us.
  constexpr float rounder = 0x1.8p23F;
  const float shifted = x * std::numbers::log2e_v<float> + rounder;
  const float n = shifted - rounder;
  // ln 2 in two parts, the first short enough for its product with n to be exact.
  constexpr float ln2_high = 0x1.62ep-1F;
  constexpr auto ln2_low = static_cast<float>(std::numbers::ln2 - ln2_high);
  const float r = x - n * ln2_high - n * ln2_low;
  const float tail = polynomial(r, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720, 1.F / 5040);
  const std::uint32_t exponent =
      std::bit_cast<std::uint32_t>(shifted) - std::bit_cast<std::uint32_t>(rounder);
  return {static_cast<std::int32_t>(exponent), r + r * r * tail};
}

COHORT_HOST_DEVICE inline double exp(double x) { return std::exp(x); }
COHORT_HOST_DEVICE inline float exp(float x) {
  const SplitExp parts = split_exp(clamp(x, -104.F, 89.F));
  // Scaling in two steps reaches subnormal numbers and infinity.
  const std::int32_t half = parts.exponent >> 1;
  return (1 + parts.excess) * power_of_two(half) * power_of_two(parts.exponent - half);
}

COHORT_HOST_DEVICE inline double tanh(double x) { return std::tanh(x); }
COHORT_HOST_DEVICE inline float tanh(float x) {
  const SplitExp parts = split_exp(2 * clamp(std::abs(x), 0.F, 10.F));
  const float scale = power_of_two(parts.exponent & 63);  // The mask only matters for NaN.
  const float expm1 = scale * parts.excess + (scale - 1);
  return std::copysign(expm1 / (expm1 + 2), x);
}

template <class T>
COHORT_HOST_DEVICE inline T sigmoid(T x) {
  return 1 / (1 + exp(-x));
}

/// (1 + erf(x / sqrt 2)) / 2, computed from the tail so that it stays accurate far below zero.
COHORT_HOST_DEVICE inline double normal_cdf(double x) {
  return std::erfc(-x * (std::numbers::sqrt2 / 2)) / 2;
}
COHORT_HOST_DEVICE inline float normal_cdf(float x) {
  // With z = |x| / sqrt 2 and t = 1 / (1 + z / 2), this is the Chebyshev interpolant of degree 10
  // of erfc(z) exp(z^2) / 2t, for z up to 10.4. The tail underflows beyond that.
  const float t = 1 / (1 + std::abs(x) * (std::numbers::sqrt2_v<float> / 4));
  const float scaled = polynomial(t - 0.5F, 0.255395677F, 0.343580358F, 0.27947175F, 0.0728826287F,
                                  -0.0860217977F, -0.0517830003F, 0.0489740687F, 0.0263956156F,
                                  -0.0376183686F, -0.00526224547F, 0.0166385684F);
  const float tail = t * scaled * exp(-0.5F * x * x);
  return x < 0 ? tail : 1 - tail;
}

template <class T>
COHORT_HOST_DEVICE inline T normal_pdf(T x) {
  return exp(T{-0.5} * x * x) * static_cast<T>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
}

}  // namespace cohort::kernels::math
