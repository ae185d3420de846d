#include <map>
#include <string>

#include <cohort/optim/optimizer.hpp>

#include "core/report.hpp"
#include "optim/checks.hpp"

namespace cohort::optim {
namespace {

using detail::fail;

std::string state_key(std::size_t parameter, std::string_view name) {
  return fmt::format("state.{}.{}", parameter, name);
}

std::string lr_key(std::size_t group) { return fmt::format("param_groups.{}.lr", group); }

/// A saved state, from which each entry must be taken exactly once.
class SavedState {
 public:
  SavedState(std::string_view optimizer, const NamedTensors& state)
      : operation_(fmt::format("{}::load_state_dict", optimizer)) {
    for (const auto& [name, tensor] : state) {
      if (!tensor.defined()) fail("{}: '{}' is undefined", operation_, name);
      if (!left_.emplace(name, tensor).second) fail("{}: '{}' appears twice", operation_, name);
    }
  }

  bool has(const std::string& name) const { return left_.contains(name); }

  /// A copy of an entry with this layout.
  Tensor take(const std::string& name, const Shape& shape, DType dtype,
              Device device = Device::cpu) {
    const auto entry = left_.extract(name);
    if (!entry) fail("{}: '{}' is missing; {}", operation_, name, remedy);
    const Tensor& saved = entry.mapped();
    const bool converts = is_floating(dtype) ? is_floating(saved.dtype()) : saved.dtype() == dtype;
    if (saved.shape() != shape || !converts) {
      fail("{}: '{}' is {}, but must be {}; {}", operation_, name, to_string(saved.layout()),
           to_string(Layout(dtype, shape)), remedy);
    }
    Tensor copy = Tensor::empty(shape, dtype, device);
    copy.copy_from(saved);
    return copy;
  }

  template <class T>
  T take_number(const std::string& name) {
    const T value = take(name, {}, dtype_of<T>).template item<T>();
    detail::require_non_negative(operation_, name, static_cast<double>(value));
    return value;
  }

  void require_all_taken() const {
    if (!left_.empty())
      fail("{}: '{}' is unexpected; {}", operation_, left_.begin()->first, remedy);
  }

 private:
  static constexpr std::string_view remedy =
      "build the optimizer with the algorithm, options and parameters of the one that was saved";

  std::string operation_;
  std::map<std::string, Tensor> left_;
};

}  // namespace

NamedTensors Optimizer::state_dict() const {
  NamedTensors result{{"lr_factor", Tensor::from(lr_factor_)}};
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

void Optimizer::load_state_dict(const NamedTensors& state) {
  SavedState saved(name_, state);
  const auto factor = saved.take_number<double>("lr_factor");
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

  lr_factor_ = factor;
  base_lrs_ = std::move(lrs);
  states_ = std::move(states);
}

}  // namespace cohort::optim
