#pragma once

#include <cmath>

#include "autograd/unary_kernels.hpp"

namespace cohort::kernels {

template <class Function>
struct Flipped {
  template <class T>
  COHORT_HOST_DEVICE T operator()(T a, T b) const {
    return Function{}(b, a);
  }
};

struct DivisorGradient {
  template <class T>
  COHORT_HOST_DEVICE T operator()(T gradient, T a, T b) const {
    return -gradient * (a / b / b);
  }
};

struct Reciprocal {
  static constexpr Saves saves = Saves::input;
  double numerator;

  template <class T>
  COHORT_HOST_DEVICE T operator()(T x) const {
    return static_cast<T>(numerator) / x;
  }
  template <class T>
  COHORT_HOST_DEVICE T backward(T gradient, T x) const {
    return DivisorGradient{}(gradient, static_cast<T>(numerator), x);
  }
};

struct Pow {
  template <class T>
  COHORT_HOST_DEVICE T operator()(T base, T exponent) const {
    return std::pow(base, exponent);
  }
};

// Where the formulas give 0 times infinity, both gradients take their limit, zero.

struct BaseGradient {
  template <class T>
  COHORT_HOST_DEVICE T operator()(T gradient, T base, T exponent) const {
    return exponent == 0 ? T{0} : gradient * (exponent * std::pow(base, exponent - 1));
  }
};

struct ExponentGradient {
  template <class T>
  COHORT_HOST_DEVICE T operator()(T gradient, T base, T exponent) const {
    if (base == 0 && exponent >= 0) return 0;
    return gradient * (std::pow(base, exponent) * std::log(base));
  }
};

}  // namespace cohort::kernels
