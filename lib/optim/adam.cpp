#include <cohort/optim/adam.hpp>

#include <array>

#include "optim/rules.hpp"
#include "optim/update.hpp"

namespace cohort::optim {

using namespace detail::optim;

namespace {

template <class Options>
void validate_adam(std::string_view name, const Options& options) {
  require_non_negative(name, "lr", options.lr);
  require_non_negative(name, "eps", options.eps);
  require_non_negative(name, "weight_decay", options.weight_decay);
  const auto require_beta = [&](std::string_view option, double beta) {
    if (beta >= 0 && beta < 1) return;
    detail::fail("{}: {} must be at least 0 and below 1, not {}", name, option, beta);
  };
  require_beta("beta1", options.beta1);
  require_beta("beta2", options.beta2);
}

constexpr std::array<std::string_view, 3> state_names{"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};

template <class Options>
std::span<const std::string_view> names_for(const Options& options) {
  return std::span(state_names).first(options.amsgrad ? 3 : 2);
}

AdamState state_from(std::span<const View> arrays) {
  return {arrays[0], arrays[1], arrays.size() > 2 ? arrays[2] : View()};
}

template <class Options>
void run_adam(UpdateBatch* batch, std::string_view operation, const View& parameter,
              const GradientView& gradient, const AdamState& state, std::int64_t step,
              const Options& options) {
  const Written mean{state_names[0], state.exp_avg};
  const Written square{state_names[1], state.exp_avg_sq};
  const Written peak{state_names[2], state.max_exp_avg_sq};
  if (options.amsgrad) {
    run_update<kernels::AdamRule>(batch, operation, options, step, parameter, gradient, mean,
                                  square, peak);
  } else {
    run_update<kernels::AdamRule>(batch, operation, options, step, parameter, gradient, mean,
                                  square);
  }
}

}  // namespace

void AdamOptions::validate() const { validate_adam("Adam", *this); }

void AdamWOptions::validate() const { validate_adam("AdamW", *this); }

void adam_update(const View& parameter, const GradientView& gradient, const AdamState& state,
                 std::int64_t step, const AdamOptions& options) {
  run_adam(nullptr, "adam_update", parameter, gradient, state, step, options);
}

void adamw_update(const View& parameter, const GradientView& gradient, const AdamState& state,
                  std::int64_t step, const AdamWOptions& options) {
  run_adam(nullptr, "adamw_update", parameter, gradient, state, step, options);
}

Adam::StateLayout Adam::state_layout(const AdamOptions& options) const {
  return {.names = names_for(options)};
}

void Adam::update(const AdamOptions& options, const Update& update) {
  run_adam(update.batch, "adam_update", update.parameter, update.gradient, state_from(update.state),
           update.step, options);
}

AdamW::StateLayout AdamW::state_layout(const AdamWOptions& options) const {
  return {.names = names_for(options)};
}

void AdamW::update(const AdamWOptions& options, const Update& update) {
  run_adam(update.batch, "adamw_update", update.parameter, update.gradient,
           state_from(update.state), update.step, options);
}

}  // namespace cohort::optim
