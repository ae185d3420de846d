#include "surrogate/activation.hpp"

#include <algorithm>
#include <limits>

#include "core/os/simd.hpp"
#include "tensor/math.hpp"

// Solvers often trap on overflow, and the C library's float64 functions do not vectorise. So these
// exponentials have bounded arguments and no calls.

namespace cohort::detail::surrogate {
namespace {

namespace math = kernels::math;

/// Limits the magnitude, and passes NaN on. It works on the bits, since a compiler turns a
/// comparison into computing both outcomes, of which one may overflow.
template <class T>
T bounded(T x, T bound) {
  using Bits = std::conditional_t<std::is_same_v<T, float>, std::int32_t, std::int64_t>;
  const auto magnitude = std::bit_cast<Bits>(std::abs(x));
  const auto infinity = std::bit_cast<Bits>(std::numeric_limits<T>::infinity());
  const Bits ones_if_nan = (infinity - magnitude) >> std::numeric_limits<Bits>::digits;
  const Bits limited = std::min(magnitude, std::bit_cast<Bits>(bound)) | ones_if_nan;
  return std::copysign(std::bit_cast<T>(limited), x);
}

/// exp(x) = scale * (1 + excess), for x whose exponential is a normal number.
template <class T>
struct Exponential {
  T scale;
  T excess;
};

Exponential<float> exponential(float x) {
  const math::SplitExp parts = math::split_exp(x);
  const auto biased = static_cast<std::uint32_t>(parts.exponent) + 127;
  return {std::bit_cast<float>(biased << 23), parts.excess};
}

Exponential<double> exponential(double x) {
  constexpr double rounder = 0x1.8p52;
  const double shifted = x * std::numbers::log2e + rounder;
  const double n = shifted - rounder;
  const double r = x - n * 0x1.62e42feep-1 - n * 0x1.a39ef35793c76p-33;  // Together, ln 2.
  // Taylor's series, with its even and odd terms apart to halve the chain of dependencies.
  const double square = r * r;
  const double even =
      math::polynomial(square, 1. / 2, 1. / 24, 1. / 720, 1. / 40320, 1. / 3628800, 1. / 479001600);
  const double odd = math::polynomial(square, 1. / 6, 1. / 120, 1. / 5040, 1. / 362880,
                                      1. / 39916800, 1. / 6227020800);
  return {std::bit_cast<double>((std::bit_cast<std::uint64_t>(shifted) + 1023) << 52),
          r + square * (even + r * odd)};
}

template <class T>
T tanh_of(T x) {
  const auto [scale, excess] = exponential(2 * bounded(std::abs(x), T{20}));
  const T expm1 = scale * excess + (scale - 1);
  return std::copysign(expm1 / (expm1 + 2), x);
}

template <class T>
T sigmoid_of(T x) {
  constexpr T bound = std::is_same_v<T, float> ? 80 : 700;
  const auto [scale, excess] = exponential(bounded(-x, bound));
  return 1 / (1 + scale * (1 + excess));
}

template <class T>
struct Point {
  T value;
  T slope;
};

template <class T, class Function>
void apply_to(T* values, T* slopes, std::int64_t count, Function function) {
  if (slopes == nullptr) {
    return vectorized([=] {
      for (std::int64_t i = 0; i < count; ++i) values[i] = function(values[i]).value;
    });
  }
  // Not COHORT_INDEPENDENT: clang warns of a marked loop that makes calls, as float64 GELU does.
  vectorized([=] {
    for (std::int64_t i = 0; i < count; ++i) {
      const Point<T> point = function(values[i]);
      values[i] = point.value;
      slopes[i] = point.slope;
    }
  });
}

}  // namespace

template <class T>
void activate(Activation activation, T* values, T* slopes, std::int64_t count) {
  const auto with = [=](auto function) { apply_to(values, slopes, count, function); };
  switch (activation) {
    case Activation::relu:
      return with([](T x) { return Point<T>{x < 0 ? T{0} : x, x <= 0 ? T{0} : T{1}}; });
    case Activation::tanh:
      return with([](T x) {
        const T y = tanh_of(x);
        return Point<T>{y, 1 - y * y};
      });
    case Activation::sigmoid:
      return with([](T x) {
        const T y = sigmoid_of(x);
        return Point<T>{y, y * (1 - y)};
      });
    case Activation::gelu:
      return with([](T x) {
        const T near = bounded<T>(x, std::is_same_v<T, float> ? 12 : 36);
        const T cdf = math::normal_cdf(near);
        return Point<T>{x * cdf, cdf + near * math::normal_pdf(near)};
      });
    case Activation::silu:
      return with([](T x) {
        const T gate = sigmoid_of(x);
        return Point<T>{x * gate, gate * (1 + x * (1 - gate))};
      });
  }
}

template <class T>
void chain(T* values, const T* slopes, std::int64_t count) {
  vectorized([=] {
    COHORT_INDEPENDENT
    for (std::int64_t i = 0; i < count; ++i) values[i] *= slopes[i];
  });
}

template void activate(Activation, float*, float*, std::int64_t);
template void activate(Activation, double*, double*, std::int64_t);
template void chain(float*, const float*, std::int64_t);
template void chain(double*, const double*, std::int64_t);

}  // namespace cohort::detail::surrogate
