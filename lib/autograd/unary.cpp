// Element-wise functions of one tensor.

#include <cmath>

#include <cohort/autograd/ops.hpp>

#include "autograd/unary.hpp"
#include "tensor/math.hpp"

namespace cohort {
namespace {

namespace math = kernels::math;
using autograd::Saves;
using autograd::unary;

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

}  // namespace

Tensor exp(const Tensor& x) { return unary("exp", Exp{}, x); }
Tensor log(const Tensor& x) { return unary("log", Log{}, x); }
Tensor sqrt(const Tensor& x) { return unary("sqrt", Sqrt{}, x); }
Tensor abs(const Tensor& x) { return unary("abs", Abs{}, x); }
Tensor relu(const Tensor& x) { return unary("relu", Relu{}, x); }
Tensor tanh(const Tensor& x) { return unary("tanh", Tanh{}, x); }
Tensor sigmoid(const Tensor& x) { return unary("sigmoid", Sigmoid{}, x); }
Tensor gelu(const Tensor& x) { return unary("gelu", Gelu{}, x); }

Tensor pow(const Tensor& base, double exponent) {
  return exponent == 2 ? unary("pow", Square{}, base) : unary("pow", Power{exponent}, base);
}

Tensor clamp(const Tensor& x, double low, double high) {
  if (!(low <= high)) detail::fail("clamp: the bounds {} and {} are not in order", low, high);
  return unary("clamp", Clamp{low, high}, x);
}

}  // namespace cohort
