#pragma once

#include <cstdint>

#include <cohort/core/device.hpp>

namespace cohort::kernels {

/// What an element is multiplied by, given a uniform draw.
struct DropoutFactor {
  double p;
  double scale;

  template <class T>
  COHORT_HOST_DEVICE T operator()(T draw) const {
    return draw < static_cast<T>(p) ? T{0} : static_cast<T>(scale);
  }
};

/// Removes from a gradient what would only shift the mean or stretch the variance.
struct NormalizationGradient {
  template <class T>
  COHORT_HOST_DEVICE T operator()(T gradient, T y, T mean_gradient, T mean_product) const {
    return gradient - mean_gradient - y * mean_product;
  }
};

/// Blends a batch's statistic into a running one.
struct RunningAverage {
  bool cumulative;  ///< Whether all batches weigh the same, instead of the newest by `momentum`.
  double momentum;

  template <class T>
  COHORT_HOST_DEVICE void operator()(T& running, T value, std::int64_t batches) const {
    const double weight = cumulative ? 1 / static_cast<double>(batches) : momentum;
    running = running * static_cast<T>(1 - weight) + value * static_cast<T>(weight);
  }
};

/// Arithmetic on counts, which tensor operations do not offer.
struct Affine {
  std::int64_t factor;
  std::int64_t addend;

  COHORT_HOST_DEVICE void operator()(std::int64_t& count) const { count = count * factor + addend; }
};

}  // namespace cohort::kernels
