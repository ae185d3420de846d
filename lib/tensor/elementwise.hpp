#pragma once

#include <cmath>

#include <cohort/tensor/tensor.hpp>

#include "core/dispatch.hpp"
#include "core/map.hpp"
#include "tensor/shape.hpp"

namespace cohort::kernels {

template <class Function>
struct StoreResult {
  Function function;

  template <class T, class... Inputs>
  COHORT_HOST_DEVICE void operator()(T& out, const Inputs&... inputs) const {
    out = function(inputs...);
  }
};

template <class T, class /*Input*/>
using ElementOf = const T;

/// Sets each element of `out` to `function(inputs...)` and returns it. All share one real dtype,
/// the inputs broadcast, and `out` may be one of them.
template <class Function, class... Inputs>
Tensor map_into(Tensor out, const Function& function, const Inputs&... inputs) {
  detail::dispatch_real(out.dtype(), "an element-wise operation", [&]<class T>(T) {
    detail::map<T, ElementOf<T, Inputs>...>(StoreResult<Function>{function}, out.mutable_view(),
                                            inputs.view()...);
  });
  return out;
}

inline Tensor empty_like(const Tensor& tensor) {
  return Tensor::empty(tensor.shape(), tensor.dtype());
}

/// The same into a new tensor with the first input's shape.
template <class Function, class... Inputs>
Tensor mapped(const Function& function, const Tensor& first, const Inputs&... rest) {
  return map_into(empty_like(first), function, first, rest...);
}

struct Add {
  template <class T>
  COHORT_HOST_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Subtract {
  template <class T>
  COHORT_HOST_DEVICE T operator()(T a, T b) const {
    return a - b;
  }
};

struct Multiply {
  template <class T>
  COHORT_HOST_DEVICE T operator()(T a, T b) const {
    return a * b;
  }
};

struct Divide {
  template <class T>
  COHORT_HOST_DEVICE T operator()(T a, T b) const {
    return a / b;
  }
};

/// NaN wins, as in PyTorch.
struct Maximum {
  template <class T>
  COHORT_HOST_DEVICE T operator()(T a, T b) const {
    return b > a || std::isnan(b) ? b : a;
  }
};

/// A binary function with a constant as its second argument.
template <class Function>
struct WithScalar {
  double scalar;

  template <class T>
  COHORT_HOST_DEVICE T operator()(T x) const {
    return Function{}(x, static_cast<T>(scalar));
  }
};

}  // namespace cohort::kernels
