#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "tensor/functions.hpp"

namespace cohort::kernels {

/// A contiguous array seen as [outer, extent, inner], of which the middle is to be reduced.
struct Rows {
  std::int64_t outer = 1;
  std::int64_t extent = 1;
  std::int64_t inner = 1;
};

/// The kernels of `reduce_rows`. A .cu file instantiates it through row_reduction.cuh.
template <class Reducer, class Out, class T>
struct DeviceReduction {
  static void run(Stream stream, const Reducer& reducer, Out* out, const T* in, Rows rows);
};

struct Sum {
  double divisor;

  COHORT_HOST_DEVICE static double start() { return 0; }
  COHORT_HOST_DEVICE static double load(double value, std::int64_t /*position*/) { return value; }
  COHORT_HOST_DEVICE static double merge(double a, double b) { return a + b; }
  COHORT_HOST_DEVICE double finish(double total) const { return total / divisor; }
};

template <class T>
struct Max {
  COHORT_HOST_DEVICE static T start() { return -std::numeric_limits<T>::infinity(); }
  COHORT_HOST_DEVICE static T load(T value, std::int64_t /*position*/) { return value; }
  COHORT_HOST_DEVICE static T merge(T a, T b) { return Maximum{}(a, b); }
  COHORT_HOST_DEVICE static T finish(T largest) { return largest; }
};

template <class T>
struct ArgMax {
  struct Best {
    T value;
    std::int64_t position;
  };

  COHORT_HOST_DEVICE static Best start() {
    return {Max<T>::start(), std::numeric_limits<std::int64_t>::max()};
  }
  COHORT_HOST_DEVICE static Best load(T value, std::int64_t position) { return {value, position}; }
  COHORT_HOST_DEVICE static Best merge(Best a, Best b) {
    if (beats(a.value, b.value)) return a;
    return beats(b.value, a.value) || b.position < a.position ? b : a;
  }
  COHORT_HOST_DEVICE static std::int64_t finish(Best best) { return best.position; }

  COHORT_HOST_DEVICE static bool beats(T a, T b) {
    return a > b || (std::isnan(a) && !std::isnan(b));
  }
};

}  // namespace cohort::kernels
