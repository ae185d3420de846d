#include "model_parallel/owned_optimizer.hpp"

#include <algorithm>

#include <cohort/optim/clip.hpp>

#include "autograd/copy_on_write.hpp"
#include "autograd/graph.hpp"
#include "core/error/report.hpp"
#include "model_parallel/enable.hpp"
#include "model_parallel/foreign_autograd.hpp"
#include "optim/clip.hpp"
#include "optim/saved_state.hpp"

namespace cohort::detail::model_parallel {
namespace {

using optimizer_calls::Owned;

constexpr const char* class_name = "DistributedOptimizer";

void refuse_if_data_parallel(const Tensor& parameter, std::size_t number) {
  if (autograd::hook_of(parameter)) {
    fail(
        "{}: parameter {} is under DistributedDataParallel, which takes its gradient; give it to a "
        "local optimizer",
        class_name, number);
  }
}

/// Refuses whatever no context would ever hold a gradient for.
void check_trainable(const std::vector<Tensor>& parameters, const OwnedOptimizer& owned) {
  const std::vector<std::size_t>& numbers = owned.numbers;
  optim::check_parameters(class_name, parameters, numbers);
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const auto refuse = [&](const char* cause) {
      fail("{}: parameter {}, {}, {}", class_name, numbers[i], to_string(parameters[i].layout()),
           cause);
    };
    const autograd::Leaf* const leaf = autograd::find_leaf(parameters[i]);  // Frozen ones too.
    if (leaf == nullptr) {
      refuse("does not require a gradient; call set_requires_grad on its owner");
    } else if (leaf->origin) {
      refuse(
          "arrived in an AutogradContext, so its gradient goes back to the sender; detach() it, "
          "then call set_requires_grad");
    }
    refuse_if_data_parallel(parameters[i], numbers[i]);
  }
}

OwnedOptimizer build(const OptimizerConfig& config) {
  const GroupAdder add_group = find_optimizer(config.kind);
  if (add_group == nullptr) {
    fail("{}: this rank does not know {}; call register_optimizer<{}>() on it before start",
         class_name, config.kind_name, config.kind_name);
  }
  OwnedOptimizer owned;
  std::vector<Tensor> all;
  for (const OwnedGroup& group : config.groups) {
    const auto first = std::ssize(all);
    for (const rpc::RRef<Tensor>& reference : group.parameters) {
      all.push_back(reference.local_value());
      owned.references.push_back(reference);
    }
    owned.numbers.insert(owned.numbers.end(), group.numbers.begin(), group.numbers.end());
    check_trainable(all, owned);
    add_group(owned.local, {all.begin() + first, all.end()}, group.options);
  }
  for (const Tensor& parameter : all) {
    autograd::note_optimizer(parameter, autograd::OptimizerKind::distributed);
  }
  return owned;
}

/// The parameters' entries, under their numbers in the whole optimizer.
NamedTensors state_of(const OwnedOptimizer& owned) {
  NamedTensors entries;
  for (const auto& [name, tensor] : owned.local->state_dict()) {
    if (const auto place = optim::parameter_in(name)) {
      entries.push_back({optim::with_parameter(name, owned.numbers[*place]), tensor});
    }
  }
  return entries;
}

/// Loads entries from `state_of` into an optimizer that has not stepped.
void load_state(const OwnedOptimizer& owned, const NamedTensors& entries) {
  NamedTensors state = owned.local->state_dict();
  for (const auto& [name, tensor] : entries) {
    const auto number =
        std::ranges::lower_bound(owned.numbers, optim::parameter_in(name).value_or(0));
    state.push_back({optim::with_parameter(name, number - owned.numbers.begin()), tensor});
  }
  try {
    owned.local->load_state_dict(state);
  } catch (const ArgumentError& error) {
    const auto place = optim::parameter_in(error.what());
    if (!place) throw;
    throw ArgumentError(optim::with_parameter(error.what(), owned.numbers.at(*place)));
  }
}

std::vector<Gradient> gradients_of(const OwnedOptimizer& owned) {
  const std::vector<Tensor>& parameters = owned.local->parameters();
  const ForeignAutograd* const foreign = foreign_autograd();
  std::vector<Gradient> gradients;
  gradients.reserve(parameters.size());
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    refuse_if_data_parallel(parameters[i], owned.numbers[i]);
    const auto theirs = foreign != nullptr ? foreign->gradient(parameters[i]) : std::nullopt;
    gradients.push_back(theirs ? *theirs : context_gradient(parameters[i]));
  }
  return gradients;
}

void step(const Owned& reference, const std::vector<double>& rates) {
  const OwnedOptimizer& owned = reference.local_value();
  const std::vector<Gradient> gradients = gradients_of(owned);
  // Lock only the parameters that have a gradient, since a lock counts as a write.
  std::vector<Tensor> written;
  written.reserve(gradients.size());
  std::vector<Reference> locked;
  locked.reserve(gradients.size() + 1);
  locked.push_back(reference_of(reference));
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined()) continue;
    written.push_back(owned.local->parameters()[i]);
    locked.push_back(reference_of(owned.references[i]));
  }
  const rpc::WriteLock lock = lock_references(locked);
  autograd::copy_before_write(written);
  if (const ForeignAutograd* const foreign = foreign_autograd()) {
    for (const Tensor& parameter : written) foreign->note_step(parameter);
  }
  for (std::size_t group = 0; group < rates.size(); ++group) {
    owned.local->set_lr(group, rates[group]);
  }
  owned.local->step(gradients);
}

}  // namespace

void define_optimizer_calls(rpc::Agent& agent) {
  agent.define(optimizer_calls::make, [&agent](const OptimizerConfig& config, const Owned& earlier,
                                               const NamedTensors& state) {
    OwnedOptimizer owned = build(config);
    load_state(owned, earlier.valid() ? state_of(*earlier.write()) : state);
    return agent.own(std::move(owned));
  });
  agent.define(optimizer_calls::state, [](const Owned& reference) {
    const auto owned = reference.write();
    NamedTensors entries = state_of(*owned);
    for (NamedTensor& entry : entries) {
      const Tensor& own = entry.tensor;
      entry.tensor = own.device() == Device::cpu ? own.clone() : own.to(Device::cpu);
    }
    return entries;
  });
  agent.define(optimizer_calls::norm, [](const Owned& reference, double norm_type) -> double {
    return optim::grad_norm(gradients_of(reference.local_value()), {.norm_type = norm_type});
  });
  agent.define(optimizer_calls::clip, [](const Owned& reference, double norm, double max_norm) {
    optim::clip_to(gradients_of(reference.local_value()), Tensor::from(norm), max_norm);
  });
  agent.define(optimizer_calls::step, step);
}

}  // namespace cohort::detail::model_parallel
