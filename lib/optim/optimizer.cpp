#include <cohort/optim/optimizer.hpp>

#include <algorithm>
#include <bit>

#include "autograd/graph.hpp"
#include "autograd/leaf.hpp"
#include "core/error/report.hpp"
#include "core/os/hash.hpp"
#include "core/trace/trace.hpp"
#include "optim/checks.hpp"
#include "optim/step_guard.hpp"
#include "optim/update_batch.hpp"

namespace cohort::optim {
namespace {

using detail::fail;

GradientView view_of(const Gradient& gradient) {
  if (gradient.is_sparse()) return {gradient.values.view(), gradient.rows.view()};
  return gradient.values.view();
}

}  // namespace

void Optimizer::add_parameters(const std::vector<Tensor>& parameters, double lr) {
  detail::optim::require_non_negative(name_, "lr", lr);
  if (parameters.empty() && parameters_.empty()) {
    fail("{}: the list of parameters is empty; a module must register its parameters", name_);
  }
  std::vector<Tensor> all = parameters_;
  all.insert(all.end(), parameters.begin(), parameters.end());
  detail::optim::check_parameters(name_, all);
  states_.resize(all.size(), State{.group = group_count()});
  base_lrs_.push_back(lr);
  parameters_ = std::move(all);
  for (const Tensor& added : parameters) {
    detail::autograd::note_optimizer(added, detail::autograd::OptimizerKind::local);
  }
}

void Optimizer::allocate_arrays(State& state, const Tensor& parameter) const {
  const StateLayout layout = group_state(state.group);
  state.arrays.resize(layout.names.size());
  for (Tensor& array : state.arrays) {
    if (!array.defined()) {
      array = Tensor::full(parameter.shape(), layout.initial_value, parameter.dtype(),
                           parameter.device());
    } else if (array.device() != parameter.device()) {
      array = array.to(parameter.device());
    }
  }
}

std::uint64_t Optimizer::hash_options(std::size_t group) const {
  detail::Hash hash;
  hash.add(name_);
  for (const double value : group_option_values(group))
    hash.add(std::bit_cast<std::uint64_t>(value));
  return hash.value();
}

void Optimizer::consult_guards(const std::vector<Gradient>& gradients) const {
  struct Plan {
    std::shared_ptr<detail::optim::StepGuard> guard;
    std::vector<detail::optim::PlannedUpdate> updates;
  };
  std::vector<Plan> plans;
  std::size_t group = group_count();
  std::uint64_t options = 0;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const auto hook = detail::autograd::hook_of(parameters_[i]);
    const auto* const leaf = dynamic_cast<const detail::optim::GuardedLeaf*>(hook.get());
    if (leaf == nullptr) continue;
    const auto [guard, number] = leaf->guard();
    if (!guard) continue;
    auto plan = std::ranges::find(plans, guard, &Plan::guard);
    if (plan == plans.end()) {
      plan = plans.insert(plan, {guard, {}});
      plan->updates.reserve(parameters_.size() - i);
    }
    const State& state = states_[i];
    if (std::exchange(group, state.group) != state.group) options = hash_options(state.group);
    plan->updates.push_back(
        {number, &gradients[i], lr(group), options, state.arrays.empty() ? 0 : state.step});
  }
  for (const Plan& plan : plans) plan.guard->check_step(plan.updates);
}

void Optimizer::step(const std::vector<Gradient>& gradients) {
  const detail::trace::Span span(detail::trace::SpanKind::training, "optimizer step");
  if (gradients.size() != parameters_.size()) {
    fail("{}::step: got {} gradients for {} parameters; pass an empty Gradient to skip one", name_,
         gradients.size(), parameters_.size());
  }
  // Whatever can fail comes first, so that an error never leaves half a step behind.
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Gradient& gradient = gradients[i];
    if (!gradient.defined()) continue;
    try {
      detail::optim::check_gradient("step", parameters_[i].view(), view_of(gradient));
    } catch (const ArgumentError& error) {
      fail("{}::{} (parameter {})", name_, error.what(), i);
    }
    allocate_arrays(states_[i], parameters_[i]);
  }
  consult_guards(gradients);

  detail::optim::UpdateBatch batch;
  // Views are taken anew at each step because storage moves.
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Gradient& gradient = gradients[i];
    if (!gradient.defined()) continue;
    State& state = states_[i];
    state_views_.clear();
    for (const Tensor& array : state.arrays) state_views_.push_back(array.mutable_view());
    const View parameter = parameters_[i].mutable_view();
    update_in_group(state.group,
                    {parameter, view_of(gradient), state_views_, state.step + 1, &batch});
    ++state.step;
  }
  batch.launch();
}

void Optimizer::step() {
  std::vector<Gradient> gradients;
  gradients.reserve(parameters_.size());
  for (const Tensor& parameter : parameters_) {
    gradients.push_back(detail::autograd::gradient_for(parameter, autograd::GradientUse::step));
  }
  step(gradients);
}

void Optimizer::step_in_parts(std::size_t index, std::int64_t part_size,
                              const PartGradient& gradient_of_part,
                              const std::function<void(const ConstView&)>& updated) {
  if (index >= parameters_.size() || part_size < 1 || !parameters_[index].is_contiguous()) {
    fail(
        "{}::step_in_parts: needs a contiguous parameter and a positive size, not parameter {} of "
        "{} "
        "in parts of {}",
        name_, index, parameters_.size(), part_size);
  }
  const Tensor& parameter = parameters_[index];
  State& state = states_[index];
  allocate_arrays(state, parameter);
  for (std::int64_t first = 0; first < parameter.numel(); first += part_size) {
    const Layout layout(parameter.dtype(), {std::min(part_size, parameter.numel() - first)});
    const auto part_of = [&](const Tensor& whole) {
      const View all = whole.mutable_view();
      return View(static_cast<std::byte*>(all.data()) + first * size_of(layout.dtype()), layout,
                  all.device(), all.stream());
    };
    state_views_.clear();
    for (const Tensor& array : state.arrays) state_views_.push_back(part_of(array));
    const View part = part_of(parameter);
    update_in_group(state.group,
                    {part, gradient_of_part(first, layout.numel()), state_views_, state.step + 1});
    updated(part);
  }
  ++state.step;
}

void Optimizer::zero_grad() {
  for (const Tensor& parameter : parameters_) set_gradient(parameter, {});
}

void Optimizer::require_group(std::size_t group) const {
  if (group >= group_count()) {
    fail("{}: there is no group {}; the last is {}", name_, group, group_count() - 1);
  }
}

double Optimizer::base_lr(std::size_t group) const {
  require_group(group);
  return base_lrs_[group];
}

void Optimizer::set_lr(double lr) {
  for (std::size_t group = 0; group < group_count(); ++group) set_lr(group, lr);
}

void Optimizer::set_lr(std::size_t group, double lr) {
  require_group(group);
  detail::optim::require_non_negative(name_, "lr", lr);
  base_lrs_[group] = lr;
}

void Optimizer::set_lr_factor(double factor) {
  detail::optim::require_non_negative(name_, "the learning-rate factor", factor);
  lr_factor_ = factor;
}

}  // namespace cohort::optim
