#pragma once

#include <cmath>

#include "gpu/kernel.hpp"

namespace cohort::kernels {

template <class Function>
struct StoreResult {
  Function function;

  template <class T, class... Inputs>
  COHORT_HOST_DEVICE void operator()(T& out, const Inputs&... inputs) const {
    out = function(inputs...);
  }
};

/// The kernels of a function of `Inputs` real numbers. A .cu file instantiates it, through
/// elementwise.cuh, for each function that `map_into` is given.
template <class Function, std::size_t Inputs>
struct DeviceFunction {
  static void run(Stream stream, const detail::gpu::Walk& walk, DType dtype,
                  const Function& function);
};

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
