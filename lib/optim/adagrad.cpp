#include <cohort/optim/adagrad.hpp>

#include <array>
#include <cmath>

#include "optim/update.hpp"

namespace cohort::optim {
namespace {

template <class T>
struct AdagradRule {
  AdagradRule(const AdagradOptions& options, std::int64_t step)
      : descent(options.maximize, options.weight_decay),
        lr(options.lr / (1 + static_cast<double>(step - 1) * options.lr_decay)),
        eps(options.eps) {}

  COHORT_HOST_DEVICE void operator()(T& parameter, T gradient, T& sum) const {
    const T slope = descent(parameter, gradient);
    sum += slope * slope;
    parameter -= lr * slope / (std::sqrt(sum) + eps);
  }

  detail::Descent<T> descent;
  T lr;
  T eps;
};

}  // namespace

void AdagradOptions::validate() const {
  detail::require_non_negative("Adagrad", "lr", lr);
  detail::require_non_negative("Adagrad", "lr_decay", lr_decay);
  detail::require_non_negative("Adagrad", "weight_decay", weight_decay);
  detail::require_non_negative("Adagrad", "initial_accumulator_value", initial_accumulator_value);
  detail::require_non_negative("Adagrad", "eps", eps);
}

void adagrad_update(const View& parameter, const GradientView& gradient, const AdagradState& state,
                    std::int64_t step, const AdagradOptions& options) {
  detail::run_update<AdagradRule>("adagrad_update", options, step, parameter, gradient,
                                  detail::Written{"sum", state.sum});
}

Adagrad::StateLayout Adagrad::state_layout(const AdagradOptions& options) const {
  static constexpr std::array<std::string_view, 1> names{"sum"};
  return {.names = names, .initial_value = options.initial_accumulator_value};
}

void Adagrad::update(const AdagradOptions& options, const Update& update) {
  adagrad_update(update.parameter, update.gradient, {update.state[0]}, update.step, options);
}

}  // namespace cohort::optim
