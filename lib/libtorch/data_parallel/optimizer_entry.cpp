// The checkpoint entry of a `torch::optim` optimizer.

#include <torch/optim/lbfgs.h>

#include <algorithm>

#include <cohort/libtorch/checkpoint.hpp>
#include <cohort/libtorch/tensor.hpp>

#include "checkpoint/divergence.hpp"
#include "checkpoint/function_entry.hpp"
#include "checkpoint/parameter_matching.hpp"
#include "core/error/report.hpp"
#include "libtorch/data_parallel/optimizer_state.hpp"

namespace cohort::detail {

using namespace libtorch;

namespace {

constexpr const char* torch_form_key = ".form";
constexpr const char* torch_outline_key = ".outline";

using TorchGroups = std::vector<std::vector<at::Tensor>>;

TorchGroups groups_in(const torch::optim::Optimizer& optimizer) {
  TorchGroups groups;
  for (const auto& group : optimizer.param_groups()) groups.push_back(group.params());
  return groups;
}

std::string type_and_shape(const at::Tensor& parameter) {
  return c10::str(parameter.scalar_type(), parameter.sizes());
}

/// As in "torch::optim::SGD on (Float[3, 2] Float[3])".
std::string describe_optimizer(const torch::optim::Optimizer& optimizer,
                               const TorchGroups& groups) {
  std::string text = class_of(optimizer) + " on";
  for (const std::vector<at::Tensor>& group : groups) {
    std::string shapes;
    for (const at::Tensor& parameter : group)
      shapes += c10::str(shapes.empty() ? "" : " ", type_and_shape(parameter));
    text += " (" + shapes + ")";
  }
  return text;
}

std::int64_t saved_steps(const std::vector<ArchiveItem>& outline, std::size_t parameter) {
  const auto state = std::ranges::find(outline, std::to_string(parameter), &ArchiveItem::name);
  if (state == outline.end()) return 0;
  const auto end =
      state + 1 + std::clamp<std::int64_t>(state->children, 0, outline.end() - state - 1);
  const auto steps = std::ranges::find(state, end, "step", &ArchiveItem::name);
  return steps == end ? 0 : steps->integer;
}

/// The parameters in a text from `describe_optimizer`.
std::vector<checkpoint::SavedParameter> saved_parameters(const std::string& description,
                                                         const std::vector<ArchiveItem>& outline) {
  std::vector<checkpoint::SavedParameter> all;
  for (std::size_t end = description.rfind(" on (");
       (end = description.find(']', end)) != std::string::npos; ++end) {
    const std::size_t start = description.find_last_of(" (", description.rfind('[', end)) + 1;
    all.push_back({description.substr(start, end + 1 - start),
                   [&outline, number = all.size()] { return saved_steps(outline, number); }});
  }
  return all;
}

std::vector<checkpoint::OptimizedParameter> optimized_in(const TorchGroups& groups) {
  std::vector<checkpoint::OptimizedParameter> all;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    for (const at::Tensor& parameter : groups[group]) {
      const bool has_memory = parameter.layout() == at::kStrided;
      all.push_back({has_memory ? libtorch::view_of(parameter) : ConstView(), group,
                     type_and_shape(parameter)});
    }
  }
  return all;
}

void save_torch_optimizer(StateWriter& out, const torch::optim::Optimizer& optimizer) {
  const TorchGroups groups = groups_in(optimizer);
  const std::vector<at::Tensor> parameters = parameters_of(optimizer);
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].requires_grad() && parameters[i].layout() == at::kStrided)
      checkpoint::check_optimized(out, i, libtorch::to_cohort(parameters[i]));
  }
  const TorchOptimizerState state = state_of(optimizer);
  out.put_object(torch_form_key, describe_optimizer(optimizer, groups));
  out.put_object(torch_outline_key, state.outline);
  checkpoint::put_parameter_names(out, optimized_in(groups));
  for (const auto& [key, tensor] : state.tensors) checkpoint::put_finite(out, key, tensor);
}

/// Whether each parameter's state stands by itself, so that the parameters may change places.
bool is_by_parameter(const torch::optim::Optimizer& optimizer, const TorchOptimizerState& state) {
  return dynamic_cast<const torch::optim::LBFGS*>(&optimizer) == nullptr &&
         std::ranges::all_of(state.tensors, [](const NamedTensor& entry) {
           return entry.name.starts_with("state.") || entry.name.starts_with("param_groups.");
         });
}

/// LibTorch loads by position and then keeps state by parameter, so for the load the optimizer gets
/// its parameters in the saved order. `places` are the saved groups' present numbers.
void set_state_in_order(torch::optim::Optimizer& optimizer, const TorchOptimizerState& state,
                        TorchGroups order, const std::vector<std::size_t>& places) {
  auto& groups = optimizer.param_groups();
  const auto exchange_orders = [&] {
    for (std::size_t i = 0; i < groups.size(); ++i) groups[i].params().swap(order[i]);
  };
  exchange_orders();
  try {
    set_state(optimizer, state);
  } catch (...) {
    exchange_orders();
    throw;
  }
  exchange_orders();
  if (std::ranges::is_sorted(places)) return;
  const auto loaded = groups;
  for (std::size_t i = 0; i < groups.size(); ++i)
    groups[places[i]].set_options(loaded[i].options().clone());
}

void load_torch_optimizer(StateReader& in, torch::optim::Optimizer& optimizer) {
  const TorchGroups groups = groups_in(optimizer);
  const auto refuse = [&](const std::string& saved) {
    fail("the optimizer was {}, and is {} now", saved, describe_optimizer(optimizer, groups));
  };
  if (!in.layout(torch_form_key)) refuse("not one of torch::optim");
  const auto saved = in.get_object<std::string>(torch_form_key);
  TorchOptimizerState state{in.get_object<std::vector<ArchiveItem>>(torch_outline_key), {}};

  const std::vector<checkpoint::OptimizedParameter> present = optimized_in(groups);
  const checkpoint::Renumbering numbers = checkpoint::match_parameters(
      in, saved_parameters(saved, state.outline), present, groups.size());
  const std::vector<at::Tensor> parameters = parameters_of(optimizer);
  TorchGroups order(groups.size());
  for (const std::size_t number : numbers.parameters) {
    const auto group = std::ranges::find(numbers.groups, present[number].group);
    order[group - numbers.groups.begin()].push_back(parameters[number]);
  }
  if (saved != describe_optimizer(optimizer, order)) refuse(saved);

  for (const std::string& key : in.keys()) state.tensors.push_back({key, in.get(key)});
  if (!std::ranges::is_sorted(numbers.parameters) && !is_by_parameter(optimizer, state)) {
    fail(
        "the parameters have changed places, and the state of {} depends on their order; give them "
        "to it as the job that saved did",
        class_of(optimizer));
  }
  in.on_commit([&optimizer, state = std::move(state), order, places = numbers.groups] {
    set_state_in_order(optimizer, state, order, places);
  });
}

}  // namespace

std::shared_ptr<Checkpointable> TorchEntries::entry(torch::optim::Optimizer& optimizer) {
  return checkpoint::make_entry(
      [&optimizer](StateWriter& out) { save_torch_optimizer(out, optimizer); },
      [&optimizer](StateReader& in) { load_torch_optimizer(in, optimizer); });
}

}  // namespace cohort::detail
