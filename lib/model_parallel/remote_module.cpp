#include <cohort/model_parallel/remote_module.hpp>

#include <atomic>
#include <map>
#include <mutex>
#include <unordered_map>

#include "autograd/copy_on_write.hpp"
#include "core/async/fiber.hpp"
#include "core/error/report.hpp"
#include "model_parallel/contexts.hpp"
#include "model_parallel/enable.hpp"
#include "model_parallel/parameter_origin.hpp"
#include "rpc/references/references.hpp"
#include "rpc/references/user_reference.hpp"
#include "tensor/access.hpp"

namespace cohort::detail::model_parallel {

/// A `RemoteModule` on its owner.
struct OwnedModule {
  nn::Module module;
  std::shared_ptr<void> forward;
  /// Gives the module's device, which may change. Undefined if the module has no parameters.
  Tensor first_parameter{};
  /// Kept so that a parameter always has the same reference. Only handlers use it.
  std::vector<RemoteModuleBase::NamedParameter> parameters{};
};

}  // namespace cohort::detail::model_parallel

template <>
inline constexpr bool cohort::rpc::stays_with_owner<cohort::detail::model_parallel::OwnedModule> =
    true;

namespace cohort {
namespace {

using detail::Reference;
using detail::model_parallel::OwnedModule;
using NamedParameters = std::vector<RemoteModuleBase::NamedParameter>;

constexpr const char* class_name = "RemoteModule";

constexpr rpc::Function<NamedParameters(Reference)> parameters_call{"cohort.module.parameters"};
constexpr rpc::Function<NamedTensors(Reference)> state_call{"cohort.module.state"};
constexpr rpc::Function<void(Reference, NamedTensors)> load_call{"cohort.module.load"};
constexpr rpc::Function<void(Reference, bool)> train_call{"cohort.module.train"};

OwnedModule& owned_module(const Reference& reference) {
  return *static_cast<OwnedModule*>(reference.local_object(class_name));
}

detail::rpc::References& references_of(const Reference& reference) {
  return detail::rpc::References::of(*reference.user_reference(class_name), class_name);
}

/// The references to the parameters that the module has now.
NamedParameters list_parameters(rpc::Agent& agent, OwnedModule& owned) {
  std::unordered_map<const void*, rpc::RRef<Tensor>> known;
  for (const auto& [name, parameter] : owned.parameters) {
    known.emplace(&detail::tensor::TensorAccess::data(parameter.local_value()), parameter);
  }
  NamedParameters listed;
  for (const auto& [name, tensor] : owned.module.named_parameters()) {
    const auto entry = known.find(&detail::tensor::TensorAccess::data(tensor));
    listed.push_back({name, entry != known.end() ? entry->second : agent.own(tensor)});
  }
  owned.parameters = listed;
  return listed;
}

std::vector<rpc::RRef<Tensor>> without_names(const NamedParameters& named) {
  std::vector<rpc::RRef<Tensor>> parameters;
  parameters.reserve(named.size());
  for (const auto& [name, parameter] : named) parameters.push_back(parameter);
  return parameters;
}

/// Reads each tensor under its lock. `write_all` would count as a write.
NamedTensors copy_state(rpc::Agent& agent, const OwnedModule& owned) {
  NamedTensors state = owned.module.state_dict();
  for (NamedTensor& entry : state) entry.tensor = agent.own(entry.tensor).to_here().to(Device::cpu);
  return state;
}

template <class Result, class... Parameters>
Result call_owner(const rpc::Function<Result(Reference, Parameters...)>& function,
                  const Reference& module, const Parameters&... arguments) {
  const detail::ContextScope no_context(nullptr);
  const auto engine = references_of(module).engine();
  return detail::calls::call<Result>(*engine, detail::calls::spec_of(module.owner(), function),
                                     module, arguments...);
}

/// The names of listed parameters, for as long as their references live.
struct ParameterOrigins {
  std::mutex mutex;
  std::map<std::weak_ptr<detail::rpc::UserReference>, detail::model_parallel::ParameterOrigin,
           std::owner_less<>>
      by_reference;
  std::size_t size_after_pruning = 0;
};

ParameterOrigins& origins() {
  static ParameterOrigins instance;
  return instance;
}

void note_origins(const Reference& module, const NamedParameters& parameters) {
  auto& [mutex, by_reference, size_after_pruning] = origins();
  const std::lock_guard lock(mutex);
  if (by_reference.size() > 2 * size_after_pruning) {
    std::erase_if(by_reference, [](const auto& item) { return item.first.expired(); });
    size_after_pruning = by_reference.size();
  }
  for (const auto& [name, parameter] : parameters)
    by_reference[detail::reference_of(parameter).user_reference(class_name)] = {module.id(), name};
}

}  // namespace

std::optional<detail::model_parallel::ParameterOrigin> detail::model_parallel::origin_of(
    const rpc::RRef<Tensor>& parameter) {
  if (!parameter.valid()) return {};
  const std::lock_guard lock(origins().mutex);
  const auto found =
      origins().by_reference.find(reference_of(parameter).user_reference(class_name));
  return found != origins().by_reference.end() ? std::optional(found->second) : std::nullopt;
}

void detail::model_parallel::define_module_calls(rpc::Agent& agent) {
  agent.define(parameters_call, [&agent](const Reference& self) {
    return list_parameters(agent, owned_module(self));
  });
  agent.define(state_call,
               [&agent](const Reference& self) { return copy_state(agent, owned_module(self)); });
  agent.define(load_call, [&agent](const Reference& self, const NamedTensors& state) {
    const rpc::WriteLock lock =
        rpc::write_all(without_names(list_parameters(agent, owned_module(self))));
    const nn::Module& module = owned_module(self).module;
    detail::autograd::copy_before_write(module.parameters());
    module.load_state_dict(state);
  });
  agent.define(train_call, [](const Reference& self, bool training) {
    const nn::Module& module = owned_module(self).module;
    training ? module.train() : module.eval();
  });
}

RemoteModuleBase::RemoteModuleBase(rpc::Agent& agent, const nn::Module& module,
                                   std::shared_ptr<void> forward, std::string forward_name)
    : forward_name_(std::move(forward_name)) {
  detail::model_parallel::Contexts::of(class_name, *engine_of(agent));
  OwnedModule owned{module, std::move(forward)};
  // List the parameters now, since that moves them into the window, and later they may be in use.
  const NamedParameters parameters = list_parameters(agent, owned);
  if (!parameters.empty()) owned.first_parameter = parameters.front().parameter.local_value();
  reference_ = detail::reference_of(agent.own(std::move(owned)));
}

std::string RemoteModuleBase::new_forward_name() {
  static std::atomic<int> count = 0;
  return fmt::format("cohort.module.forward.{}", count++);
}

RemoteModuleBase::Target RemoteModuleBase::target_of(const Reference& reference) {
  const OwnedModule& owned = owned_module(reference);
  return {owned.forward.get(),
          owned.first_parameter.defined() ? owned.first_parameter.device() : Device::cpu};
}

std::shared_ptr<detail::rpc::Engine> RemoteModuleBase::engine() const {
  return references_of(reference_).engine();
}

Reference RemoteModuleBase::new_result() const {
  return references_of(reference_).make_reference("forward_remote", owner());
}

nn::Module RemoteModuleBase::local_module() const { return owned_module(reference_).module; }

std::vector<rpc::RRef<Tensor>> RemoteModuleBase::parameters() const {
  return without_names(named_parameters());
}

NamedParameters RemoteModuleBase::named_parameters() const {
  NamedParameters parameters = call_owner(parameters_call, reference_);
  note_origins(reference_, parameters);
  return parameters;
}

NamedTensors RemoteModuleBase::state_dict() const { return call_owner(state_call, reference_); }

void RemoteModuleBase::load_state_dict(const NamedTensors& state) const {
  call_owner(load_call, reference_, state);
}

void RemoteModuleBase::train() const { call_owner(train_call, reference_, true); }

void RemoteModuleBase::eval() const { call_owner(train_call, reference_, false); }

}  // namespace cohort
