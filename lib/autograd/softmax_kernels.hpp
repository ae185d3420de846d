#pragma once

#include <cstdint>

#include "tensor/math.hpp"

namespace cohort::kernels {

struct SoftmaxGradient {
  template <class T>
  COHORT_HOST_DEVICE T operator()(T gradient, T probability, T expected_gradient) const {
    return probability * (gradient - expected_gradient);
  }
};

struct LogSoftmaxGradient {
  template <class T>
  COHORT_HOST_DEVICE T operator()(T gradient, T log_probability, T total_gradient) const {
    return gradient - math::exp(log_probability) * total_gradient;
  }
};

/// Turns a sample's label into the position of its logit among all logits.
struct FlatPosition {
  std::int64_t classes;

  COHORT_HOST_DEVICE void operator()(std::int64_t& label, std::int64_t sample) const {
    label += sample * classes;
  }
};

}  // namespace cohort::kernels
