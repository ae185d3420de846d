#pragma once

#include <bit>
#include <cmath>
#include <numbers>
#include <type_traits>

#include "tensor/math.hpp"
#include "tensor/philox.hpp"

namespace cohort::kernels {

/// In [0, 1): the top bits become the fraction of a number in [1, 2).
template <class T>
COHORT_HOST_DEVICE T unit_interval(std::uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits >> 41) | 0x3f800000U) - 1;
  } else {
    return std::bit_cast<double>(bits >> 12 | 0x3ff0000000000000U) - 1;
  }
}

// Math libraries round log and sin differently. These use only operations that IEEE 754 fixes.

/// For positive normal numbers.
COHORT_HOST_DEVICE inline double portable_log(double x) {
  // Splits x into 2^exponent * m with m in [sqrt(1/2), sqrt(2)), where the series is short.
  constexpr auto lowest = std::bit_cast<std::uint64_t>(std::numbers::sqrt2 / 2);
  const std::uint64_t shifted = std::bit_cast<std::uint64_t>(x) + (0x3ff0000000000000U - lowest);
  const int exponent = static_cast<int>(shifted >> 52) - 1023;
  const auto m = std::bit_cast<double>((shifted & 0xfffffffffffffU) + lowest);
  const double s = (m - 1) / (m + 1);
  const double series = math::polynomial(s * s, 1.0, 1.0 / 3, 1.0 / 5, 1.0 / 7, 1.0 / 9, 1.0 / 11,
                                         1.0 / 13, 1.0 / 15, 1.0 / 17, 1.0 / 19);
  return exponent * std::numbers::ln2 + 2 * s * series;
}

/// For angles within a quarter turn of zero.
COHORT_HOST_DEVICE inline double portable_sin(double x) {
  return x * math::polynomial(-x * x, 1.0, 1.0 / 6, 1.0 / 120, 1.0 / 5040, 1.0 / 362880,
                              1.0 / 39916800, 1.0 / 6227020800, 1.0 / 1307674368000,
                              1.0 / 355687428096000, 1.0 / 121645100408832000.0);
}

struct Uniform {
  double low;
  double width;

  template <class T>
  COHORT_HOST_DEVICE T sample(RandomBits bits) const {
    return static_cast<T>(low) + static_cast<T>(width) * unit_interval<T>(bits.low);
  }
};

/// The Box-Muller transform.
struct Normal {
  template <class T>
  COHORT_HOST_DEVICE T sample(RandomBits bits) const {
    const double radius = std::sqrt(-2 * portable_log(1 - unit_interval<double>(bits.low)));
    const double angle = std::numbers::pi * (unit_interval<double>(bits.high) - 0.5);
    return static_cast<T>(radius * portable_sin(angle));
  }
};

/// Each element has a counter of its own, so the order of evaluation does not matter.
template <class Distribution>
struct Draw {
  Distribution distribution;
  Generator::State first;

  template <class T>
  COHORT_HOST_DEVICE void operator()(T& out, std::int64_t index) const {
    const std::uint64_t position = first.position + static_cast<std::uint64_t>(index);
    out = distribution.template sample<T>(philox({first.seed, first.stream, position}));
  }
};

template <class Distribution, class T>
struct DrawInto {
  Draw<Distribution> draw;
  T* out;

  COHORT_HOST_DEVICE void operator()(std::int64_t index) const { draw(out[index], index); }
};

}  // namespace cohort::kernels
