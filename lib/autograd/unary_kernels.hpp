#pragma once

#include <cmath>
#include <cstdint>

#include "tensor/math.hpp"

/// Element-wise functions of one tensor, each with its gradient.
namespace cohort::kernels {

/// Which value an element-wise function needs for its gradient.
enum class Saves : std::uint8_t { input, result };

template <class Function>
struct GradientOf {
  Function function;

  template <class T>
  COHORT_HOST_DEVICE T operator()(T gradient, T saved) const {
    return function.backward(gradient, saved);
  }
};

struct Exp {
  static constexpr Saves saves = Saves::result;

  template <class T>
  COHORT_HOST_DEVICE T operator()(T x) const {
    return math::exp(x);
  }
  template <class T>
  COHORT_HOST_DEVICE T backward(T gradient, T y) const {
    return gradient * y;
  }
};

struct Log {
  static constexpr Saves saves = Saves::input;

  template <class T>
  COHORT_HOST_DEVICE T operator()(T x) const {
    return std::log(x);
  }
  template <class T>
  COHORT_HOST_DEVICE T backward(T gradient, T x) const {
    return gradient / x;
  }
};

struct Sqrt {
  static constexpr Saves saves = Saves::result;

  template <class T>
  COHORT_HOST_DEVICE T operator()(T x) const {
    return std::sqrt(x);
  }
  template <class T>
  COHORT_HOST_DEVICE T backward(T gradient, T y) const {
    return gradient / (2 * y);
  }
};

struct Abs {
  static constexpr Saves saves = Saves::input;

  template <class T>
  COHORT_HOST_DEVICE T operator()(T x) const {
    return std::abs(x);
  }
  template <class T>
  COHORT_HOST_DEVICE T backward(T gradient, T x) const {
    const T sign = x < 0 ? T{-1} : T{0};
    return gradient * (x > 0 ? T{1} : sign);
  }
};

struct Square {
  static constexpr Saves saves = Saves::input;

  template <class T>
  COHORT_HOST_DEVICE T operator()(T x) const {
    return x * x;
  }
  template <class T>
  COHORT_HOST_DEVICE T backward(T gradient, T x) const {
    return gradient * (2 * x);
  }
};

struct Power {
  static constexpr Saves saves = Saves::input;
  double exponent;

  template <class T>
  COHORT_HOST_DEVICE T operator()(T x) const {
    return std::pow(x, static_cast<T>(exponent));
  }
  template <class T>
  COHORT_HOST_DEVICE T backward(T gradient, T x) const {
    if (exponent == 0) return 0;
    return gradient * (static_cast<T>(exponent) * std::pow(x, static_cast<T>(exponent - 1)));
  }
};

struct Clamp {
  static constexpr Saves saves = Saves::input;
  double low;
  double high;

  template <class T>
  COHORT_HOST_DEVICE T operator()(T x) const {
    return math::clamp(x, static_cast<T>(low), static_cast<T>(high));
  }
  template <class T>
  COHORT_HOST_DEVICE T backward(T gradient, T x) const {
    return (*this)(x) == x ? gradient : T{0};
  }
};

struct Relu {
  static constexpr Saves saves = Saves::result;

  template <class T>
  COHORT_HOST_DEVICE T operator()(T x) const {
    return x < 0 ? T{0} : x;
  }
  template <class T>
  COHORT_HOST_DEVICE T backward(T gradient, T y) const {
    return y <= 0 ? T{0} : gradient;
  }
};

struct Tanh {
  static constexpr Saves saves = Saves::result;

  template <class T>
  COHORT_HOST_DEVICE T operator()(T x) const {
    return math::tanh(x);
  }
  template <class T>
  COHORT_HOST_DEVICE T backward(T gradient, T y) const {
    return gradient * (1 - y * y);
  }
};

struct Sigmoid {
  static constexpr Saves saves = Saves::result;

  template <class T>
  COHORT_HOST_DEVICE T operator()(T x) const {
    return math::sigmoid(x);
  }
  template <class T>
  COHORT_HOST_DEVICE T backward(T gradient, T y) const {
    return gradient * (1 - y) * y;
  }
};

struct Gelu {
  static constexpr Saves saves = Saves::input;

  template <class T>
  COHORT_HOST_DEVICE T operator()(T x) const {
    return x * math::normal_cdf(x);
  }
  template <class T>
  COHORT_HOST_DEVICE T backward(T gradient, T x) const {
    return gradient * (math::normal_cdf(x) + x * math::normal_pdf(x));
  }
};

}  // namespace cohort::kernels
