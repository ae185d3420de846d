#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include <cohort/core/device.hpp>

namespace cohort::optim {
struct AdamWOptions;
}

/// What each algorithm does to one element in one step.
namespace cohort::kernels {

/// The gradient that a rule descends: negated to maximise, with L2 weight decay added.
template <class T>
struct Descent {
  Descent(bool maximize, double weight_decay)
      : sign(maximize ? -1 : 1), decay(static_cast<T>(weight_decay)) {}

  COHORT_HOST_DEVICE T operator()(T parameter, T gradient) const {
    // Without decay, an infinite parameter (a mask, say) must not turn into NaN.
    return decay == 0 ? sign * gradient : sign * gradient + decay * parameter;
  }

  friend bool operator==(const Descent&, const Descent&) = default;

  T sign;
  T decay;
};

template <class T>
struct SgdRule {
  // The first step sets the buffer to the gradient, undamped.
  template <class Options>
  SgdRule(const Options& options, std::int64_t step)
      : descent(options.maximize, options.weight_decay),
        lr(options.lr),
        momentum(options.momentum),
        intake(step == 1 ? 1 : 1 - options.dampening),
        nesterov(options.nesterov) {}

  COHORT_HOST_DEVICE void operator()(T& parameter, T gradient) const {
    parameter -= lr * descent(parameter, gradient);
  }

  COHORT_HOST_DEVICE void operator()(T& parameter, T gradient, T& buffer) const {
    const T slope = descent(parameter, gradient);
    const T velocity = momentum * buffer + intake * slope;
    buffer = velocity;
    parameter -= lr * (nesterov ? slope + momentum * velocity : velocity);
  }

  friend bool operator==(const SgdRule&, const SgdRule&) = default;

  Descent<T> descent;
  T lr;
  T momentum;
  T intake;
  bool nesterov;
};

template <class T>
struct AdagradRule {
  template <class Options>
  AdagradRule(const Options& options, std::int64_t step)
      : descent(options.maximize, options.weight_decay),
        lr(options.lr / (1 + static_cast<double>(step - 1) * options.lr_decay)),
        eps(options.eps) {}

  COHORT_HOST_DEVICE void operator()(T& parameter, T gradient, T& sum) const {
    const T slope = descent(parameter, gradient);
    sum += slope * slope;
    parameter -= lr * slope / (std::sqrt(sum) + eps);
  }

  friend bool operator==(const AdagradRule&, const AdagradRule&) = default;

  Descent<T> descent;
  T lr;
  T eps;
};

template <class Options>
inline constexpr bool decoupled = std::is_same_v<Options, optim::AdamWOptions>;

template <class T>
struct AdamRule {
  template <class Options>
  AdamRule(const Options& options, std::int64_t step)
      : descent(options.maximize, decoupled<Options> ? 0 : options.weight_decay),
        shrink(decoupled<Options> ? 1 - options.lr * options.weight_decay : 1),
        mean_intake(1 - options.beta1),
        beta2(options.beta2),
        square_intake(1 - options.beta2),
        step_size(options.lr / (1 - std::pow(options.beta1, step))),
        root_correction(1 / std::sqrt(1 - std::pow(options.beta2, step))),
        eps(options.eps) {}

  COHORT_HOST_DEVICE void operator()(T& parameter, T gradient, T& mean, T& square) const {
    update_moments(descent(parameter, gradient), mean, square);
    descend(parameter, mean, square);
  }

  /// AMSGrad.
  COHORT_HOST_DEVICE void operator()(T& parameter, T gradient, T& mean, T& square, T& peak) const {
    update_moments(descent(parameter, gradient), mean, square);
    peak = peak > square ? peak : square;
    descend(parameter, mean, peak);
  }

  COHORT_HOST_DEVICE void update_moments(T slope, T& mean, T& square) const {
    mean += mean_intake * (slope - mean);
    square = beta2 * square + square_intake * slope * slope;
  }

  COHORT_HOST_DEVICE void descend(T& parameter, T mean, T square) const {
    parameter = shrink * parameter - step_size * mean / (std::sqrt(square) * root_correction + eps);
  }

  friend bool operator==(const AdamRule&, const AdamRule&) = default;

  Descent<T> descent;
  T shrink;
  T mean_intake;
  T beta2;
  T square_intake;
  T step_size;
  T root_correction;
  T eps;
};

}  // namespace cohort::kernels
