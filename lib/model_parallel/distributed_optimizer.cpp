#include <cohort/model_parallel/distributed_optimizer.hpp>

#include <algorithm>
#include <map>
#include <mutex>

#include "core/async/fiber.hpp"
#include "core/error/report.hpp"
#include "core/trace/trace.hpp"
#include "model_parallel/contexts.hpp"
#include "model_parallel/handlers_stream.hpp"
#include "model_parallel/owned_optimizer.hpp"
#include "optim/norm_kernels.hpp"
#include "optim/saved_state.hpp"
#include "rpc/references/references.hpp"
#include "rpc/references/user_reference.hpp"

namespace cohort {
namespace {

namespace calls = detail::calls;
namespace optimizer_calls = detail::model_parallel::optimizer_calls;
using detail::ContextScope;
using detail::fail;

constexpr const char* class_name = "DistributedOptimizer";

struct Owner {
  std::vector<detail::model_parallel::OwnedGroup> groups;
  optimizer_calls::Owned optimizer;
};

/// By rank.
using Owners = std::map<int, Owner>;

/// One call to each of several owners, all under way together.
template <class Result, class... Parameters>
class OwnerCalls {
 public:
  OwnerCalls(const std::weak_ptr<detail::rpc::Engine>& engine,
             const rpc::Function<Result(Parameters...)>& function,
             const AutogradContext* context = nullptr)
      : engine_(engine.lock()),
        function_(function),
        scope_(context != nullptr ? detail::context_of(*context) : nullptr) {
    if (!engine_) fail<StateError>("{}: its agent has been destroyed", class_name);
    if (context != nullptr)
      detail::model_parallel::require_context_of(class_name, *context, *engine_);
  }

  void call(int owner, Parameters... arguments) {
    replies_.push_back(
        calls::call_async<Result>(*engine_, calls::spec_of(owner, function_), arguments...));
  }

  /// Waits for all, and throws the first error. The replies are in the order of the calls.
  const std::vector<Future<Result>>& finish() const {
    wait_all(replies_);
    return replies_;
  }

 private:
  std::shared_ptr<detail::rpc::Engine> engine_;
  rpc::Function<Result(Parameters...)> function_;
  ContextScope scope_;
  detail::model_parallel::OnHandlersStream stream_;  ///< This rank may be an owner.
  std::vector<Future<Result>> replies_;
};

}  // namespace

struct DistributedOptimizer::State {
  State(rpc::Agent& agent, const detail::TypeInfo& options)
      : engine(engine_of(agent)), kind(options) {}

  /// Has the listed owners make new optimizers, and adopts those only if all can.
  void rebuild_owners(Owners changed, std::map<int, NamedTensors> states) {
    OwnerCalls requests(engine, optimizer_calls::make);
    for (const auto& [rank, owner] : changed) {
      requests.call(rank, {kind.fingerprint, kind.name, owner.groups}, owner.optimizer,
                    std::move(states[rank]));
    }
    auto reply = requests.finish().begin();
    for (auto& [rank, owner] : changed) {
      owners[rank] = {std::move(owner.groups), reply->get()};
      ++reply;
    }
  }

  void require_same_agent(const rpc::RRef<Tensor>& parameter, std::size_t number) const {
    if (!parameter.valid()) fail("{}: parameter {} is an empty reference", class_name, number);
    const auto& user_reference = *detail::reference_of(parameter).user_reference(class_name);
    if (detail::rpc::References::of(user_reference, class_name).engine() != engine.lock()) {
      fail("{}: parameter {} is a reference of another agent", class_name, number);
    }
  }

  void require_group(std::size_t group) const {
    if (group >= base_lrs.size()) {
      fail("{}: there is no group {}; the last is {}", class_name, group, base_lrs.size() - 1);
    }
  }

  /// Each group's rate, as at one moment.
  std::vector<double> rates() const {
    const std::lock_guard lock(mutex);
    std::vector<double> all = base_lrs;
    for (double& rate : all) rate *= lr_factor;
    return all;
  }

  const std::weak_ptr<detail::rpc::Engine> engine;
  const detail::TypeInfo& kind;
  Parameters parameters;
  Owners owners;

  mutable std::mutex mutex;  ///< Guards the values of the rates.
  std::vector<double> base_lrs;
  double lr_factor = 1;
};

std::shared_ptr<DistributedOptimizer::State> DistributedOptimizer::make_state(
    rpc::Agent& agent, const detail::TypeInfo& kind) {
  detail::model_parallel::Contexts::of(class_name, *engine_of(agent));
  return std::make_shared<State>(agent, kind);
}

std::size_t DistributedOptimizer::add_encoded(const Parameters& parameters,
                                              const detail::TypeInfo& kind,
                                              const std::vector<std::byte>& options, double lr) {
  State& state = *state_;
  if (kind.fingerprint != state.kind.fingerprint) {
    fail("{}::add_group: the options are {}, but the optimizer's are {}", class_name, kind.name,
         state.kind.name);
  }
  if (parameters.empty()) fail("{}: the list of parameters is empty", class_name);

  const std::size_t group = group_count();
  Owners changed;
  std::size_t number = state.parameters.size();
  for (const rpc::RRef<Tensor>& parameter : parameters) {
    state.require_same_agent(parameter, number);
    const auto [entry, is_new] = changed.try_emplace(parameter.owner());
    Owner& owner = entry->second;
    if (is_new) {
      if (state.owners.contains(entry->first)) owner = state.owners.at(entry->first);
      owner.groups.push_back({.group = group, .options = options});
    }
    owner.groups.back().parameters.push_back(parameter);
    owner.groups.back().numbers.push_back(number++);
  }
  state.rebuild_owners(std::move(changed), {});

  Parameters all = state.parameters;  // `parameters` may be that very list.
  all.insert(all.end(), parameters.begin(), parameters.end());
  state.parameters = std::move(all);
  state.base_lrs.push_back(lr);
  return group;
}

void DistributedOptimizer::step(const AutogradContext& context) {
  const detail::trace::Span span(detail::trace::SpanKind::training, "distributed step");
  const std::vector<double> rates = state_->rates();
  OwnerCalls requests(state_->engine, optimizer_calls::step, &context);
  for (const auto& [rank, owner] : state_->owners) {
    std::vector<double> own_rates;
    own_rates.reserve(owner.groups.size());
    for (const detail::model_parallel::OwnedGroup& owned : owner.groups)
      own_rates.push_back(rates[owned.group]);
    requests.call(rank, owner.optimizer, std::move(own_rates));
  }
  requests.finish();
}

optim::Norm DistributedOptimizer::clip_grad_norm(const AutogradContext& context, double max_norm,
                                                 const optim::ClipOptions& options) {
  optim::clip_grad_norm(std::vector<Gradient>(), max_norm, options);  // Checks the arguments.
  OwnerCalls norm_calls(state_->engine, optimizer_calls::norm, &context);
  for (const auto& [rank, owner] : state_->owners) {
    norm_calls.call(rank, owner.optimizer, options.norm_type);
  }
  std::vector<double> norms;
  for (const Future<double>& reply : norm_calls.finish()) norms.push_back(reply.get());

  // For every p, the norm of the whole is the norm of the owners' norms.
  const std::vector<Gradient> parts{{Tensor::from(norms)}};
  const double norm = optim::clip_grad_norm(parts, max_norm, options);
  double factor = 1;
  kernels::ClipFactor{max_norm}(factor, norm);
  if (factor == 1) return optim::Norm(norm);

  OwnerCalls clip_calls(state_->engine, optimizer_calls::clip, &context);
  for (const auto& [rank, owner] : state_->owners) {
    clip_calls.call(rank, owner.optimizer, norm, max_norm);
  }
  clip_calls.finish();
  return optim::Norm(norm);
}

const DistributedOptimizer::Parameters& DistributedOptimizer::parameters() const noexcept {
  return state_->parameters;
}

std::size_t DistributedOptimizer::group_count() const noexcept { return state_->base_lrs.size(); }

double DistributedOptimizer::lr(std::size_t group) const {
  state_->require_group(group);
  return state_->rates()[group];
}

double DistributedOptimizer::base_lr(std::size_t group) const {
  state_->require_group(group);
  const std::lock_guard lock(state_->mutex);
  return state_->base_lrs[group];
}

void DistributedOptimizer::set_lr(double lr) {
  detail::optim::require_non_negative(class_name, "lr", lr);
  const std::lock_guard lock(state_->mutex);
  std::ranges::fill(state_->base_lrs, lr);
}

void DistributedOptimizer::set_lr(std::size_t group, double lr) {
  state_->require_group(group);
  detail::optim::require_non_negative(class_name, "lr", lr);
  const std::lock_guard lock(state_->mutex);
  state_->base_lrs[group] = lr;
}

double DistributedOptimizer::lr_factor() const {
  const std::lock_guard lock(state_->mutex);
  return state_->lr_factor;
}

void DistributedOptimizer::set_lr_factor(double factor) {
  detail::optim::require_non_negative(class_name, "the learning-rate factor", factor);
  const std::lock_guard lock(state_->mutex);
  state_->lr_factor = factor;
}

NamedTensors DistributedOptimizer::state_dict() const {
  OwnerCalls requests(state_->engine, optimizer_calls::state);
  for (const auto& [rank, owner] : state_->owners) requests.call(rank, owner.optimizer);

  NamedTensors result{{detail::optim::lr_factor_key, Tensor::from(lr_factor())}};
  for (std::size_t group = 0; group < group_count(); ++group) {
    result.push_back({detail::optim::lr_key(group), Tensor::from(base_lr(group))});
  }
  for (const Future<NamedTensors>& reply : requests.finish()) {
    result.insert(result.end(), reply.get().begin(), reply.get().end());
  }
  std::ranges::stable_sort(
      result, {}, [](const NamedTensor& entry) { return detail::optim::parameter_in(entry.name); });
  return result;
}

void DistributedOptimizer::load_state_dict(const NamedTensors& state) {
  detail::optim::SavedState saved(class_name, state);
  const auto factor = saved.take_number<double>(detail::optim::lr_factor_key);
  std::vector<double> lrs(group_count());
  for (std::size_t group = 0; group < group_count(); ++group) {
    lrs[group] = saved.take_number<double>(detail::optim::lr_key(group));
  }
  std::map<int, NamedTensors> states;
  for (std::size_t i = 0; i < parameters().size(); ++i) {
    saved.take_entries_of(i, states[parameters()[i].owner()]);
  }
  saved.require_all_taken();

  Owners without_state = state_->owners;
  for (auto& [rank, owner] : without_state) owner.optimizer = {};
  state_->rebuild_owners(std::move(without_state), std::move(states));
  state_->base_lrs = std::move(lrs);
  state_->lr_factor = factor;
}

}  // namespace cohort
