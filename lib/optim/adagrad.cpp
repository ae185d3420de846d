#include <cohort/optim/adagrad.hpp>

#include <array>

#include "optim/rules.hpp"
#include "optim/update.hpp"

namespace cohort::optim {

using namespace detail::optim;

namespace {

void run_adagrad(UpdateBatch* batch, const View& parameter, const GradientView& gradient,
                 const AdagradState& state, std::int64_t step, const AdagradOptions& options) {
  run_update<kernels::AdagradRule>(batch, "adagrad_update", options, step, parameter, gradient,
                                   Written{"sum", state.sum});
}

}  // namespace

void AdagradOptions::validate() const {
  require_non_negative("Adagrad", "lr", lr);
  require_non_negative("Adagrad", "lr_decay", lr_decay);
  require_non_negative("Adagrad", "weight_decay", weight_decay);
  require_non_negative("Adagrad", "initial_accumulator_value", initial_accumulator_value);
  require_non_negative("Adagrad", "eps", eps);
}

void adagrad_update(const View& parameter, const GradientView& gradient, const AdagradState& state,
                    std::int64_t step, const AdagradOptions& options) {
  run_adagrad(nullptr, parameter, gradient, state, step, options);
}

Adagrad::StateLayout Adagrad::state_layout(const AdagradOptions& options) const {
  static constexpr std::array<std::string_view, 1> names{"sum"};
  return {.names = names, .initial_value = options.initial_accumulator_value};
}

void Adagrad::update(const AdagradOptions& options, const Update& update) {
  run_adagrad(update.batch, update.parameter, update.gradient, {update.state[0]}, update.step,
              options);
}

}  // namespace cohort::optim
