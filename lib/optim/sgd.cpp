#include <cohort/optim/sgd.hpp>

#include <array>

#include "optim/rules.hpp"
#include "optim/update.hpp"

namespace cohort::optim {

using namespace detail::optim;

namespace {

void run_sgd(UpdateBatch* batch, const View& parameter, const GradientView& gradient,
             const SgdState& state, std::int64_t step, const SgdOptions& options) {
  if (options.momentum == 0) {
    run_update<kernels::SgdRule>(batch, "sgd_update", options, step, parameter, gradient);
  } else {
    run_update<kernels::SgdRule>(batch, "sgd_update", options, step, parameter, gradient,
                                 Written{"momentum_buffer", state.momentum_buffer});
  }
}

}  // namespace

void SgdOptions::validate() const {
  require_non_negative("Sgd", "lr", lr);
  require_non_negative("Sgd", "momentum", momentum);
  require_non_negative("Sgd", "dampening", dampening);
  require_non_negative("Sgd", "weight_decay", weight_decay);
  if (nesterov && (momentum == 0 || dampening != 0)) {
    detail::fail("Sgd: nesterov needs a momentum above 0 and no dampening, not {} and {}", momentum,
                 dampening);
  }
}

void sgd_update(const View& parameter, const GradientView& gradient, const SgdState& state,
                std::int64_t step, const SgdOptions& options) {
  run_sgd(nullptr, parameter, gradient, state, step, options);
}

Sgd::StateLayout Sgd::state_layout(const SgdOptions& options) const {
  static constexpr std::array<std::string_view, 1> names{"momentum_buffer"};
  return {.names = std::span(names).first(options.momentum == 0 ? 0 : 1)};
}

void Sgd::update(const SgdOptions& options, const Update& update) {
  const SgdState state{update.state.empty() ? View() : update.state[0]};
  run_sgd(update.batch, update.parameter, update.gradient, state, update.step, options);
}

}  // namespace cohort::optim
