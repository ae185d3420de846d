#include <cohort/optim/optimizer.hpp>

#include "optim/saved_state.hpp"

namespace cohort::optim {

using detail::optim::lr_factor_key;
using detail::optim::lr_key;
using detail::optim::state_key;

NamedTensors Optimizer::state_dict() const {
  NamedTensors result{{lr_factor_key, Tensor::from(lr_factor_)}};
  for (std::size_t group = 0; group < group_count(); ++group) {
    result.push_back({lr_key(group), Tensor::from(base_lrs_[group])});
  }
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    State state = states_[i];
    if (state.step == 0) continue;
    // The options may have changed which arrays there are since the last step.
    allocate_arrays(state, parameters_[i]);
    result.push_back({state_key(i, "step"), Tensor::from(state.step)});
    const StateLayout layout = group_state(state.group);
    for (std::size_t k = 0; k < layout.names.size(); ++k) {
      result.push_back({state_key(i, layout.names[k]), state.arrays[k]});
    }
  }
  return result;
}

std::function<void()> Optimizer::stage_state_dict(const NamedTensors& state) {
  detail::optim::SavedState saved(name_, state);
  const auto factor = saved.take_number<double>(lr_factor_key);
  std::vector<double> lrs(group_count());
  for (std::size_t group = 0; group < group_count(); ++group) {
    lrs[group] = saved.take_number<double>(lr_key(group));
  }
  std::vector<State> states;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    State& loaded = states.emplace_back(State{.group = states_[i].group});
    if (!saved.has(state_key(i, "step"))) continue;
    loaded.step = saved.take_number<std::int64_t>(state_key(i, "step"));
    for (const std::string_view name : group_state(loaded.group).names) {
      loaded.arrays.push_back(saved.take(state_key(i, name), parameters_[i].shape(),
                                         parameters_[i].dtype(), parameters_[i].device()));
    }
  }
  saved.require_all_taken();

  return [this, factor, lrs = std::move(lrs), states = std::move(states)]() mutable {
    lr_factor_ = factor;
    base_lrs_ = std::move(lrs);
    states_ = std::move(states);
  };
}

}  // namespace cohort::optim
