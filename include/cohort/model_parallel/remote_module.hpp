#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <cohort/nn/module.hpp>
#include <cohort/rpc/agent.hpp>

namespace cohort {

template <class Signature = Tensor(Tensor)>
class RemoteModule;

/// What every `RemoteModule` can do, whatever its signature. The members that reach the owner
/// block, and throw `RemoteError` if it fails.
class RemoteModuleBase {
 public:
  struct NamedParameter {
    std::string name;
    rpc::RRef<Tensor> parameter;
  };

  /// False if default-constructed. Using such a handle throws `StateError`.
  bool valid() const noexcept { return reference_.valid(); }

  /// A rank in the agent's group.
  int owner() const { return reference_.owner(); }
  bool is_owner() const { return reference_.is_owner(); }

  /// On the owner: the module itself.
  nn::Module local_module() const;

  /// References to the parameters, in the module's order, as `DistributedOptimizer` takes them.
  std::vector<rpc::RRef<Tensor>> parameters() const;
  std::vector<NamedParameter> named_parameters() const;

  /// As in `nn::Module`, except that the state is a copy, in host memory.
  NamedTensors state_dict() const;
  void load_state_dict(const NamedTensors& state) const;
  void train() const;
  void eval() const;

 protected:
  RemoteModuleBase() = default;

 private:
  template <class Signature>
  friend class RemoteModule;
  template <class T>
  friend struct detail::Codec;

  /// On the owner: what a forward call runs, and where its tensors must be.
  struct Target {
    void* forward;
    Device device;
  };

  RemoteModuleBase(rpc::Agent& agent, const nn::Module& module, std::shared_ptr<void> forward,
                   std::string forward_name);

  /// A function name that this process has not used.
  static std::string new_forward_name();

  static Target target_of(const detail::Reference& reference);

  std::shared_ptr<detail::rpc::Engine> engine() const;

  /// A reference to a value that the owner has yet to make.
  detail::Reference new_result() const;

  detail::Reference reference_;
  std::string forward_name_;
};

/// A handle to a module on some rank, which any rank can call like the module itself. The owner
/// makes it, and it travels as an `rpc::RRef` does, so a remote function can build one:
///
///     agent.define(make_layer, [&](int n) { return RemoteModule(agent, nn::Linear(n, n)); });
///     RemoteModule<> layer = agent.call(1, make_layer, 64);
///
/// The module is freed with the last handle. The owner must have called `enable_model_parallel`.
template <class Result, class... Parameters>
class RemoteModule<Result(Parameters...)> : public RemoteModuleBase {
  template <class T>
  using Plain = std::remove_cvref_t<T>;
  using Forward = std::function<Result(Plain<Parameters>...)>;
  using Call = rpc::Function<Result(detail::Reference, Parameters...)>;

 public:
  RemoteModule() = default;

  /// Local. Makes this rank the owner of `module`, which it shares with the caller.
  template <std::derived_from<nn::Module> Model>
  RemoteModule(rpc::Agent& agent, const Model& module)
      : RemoteModuleBase(agent, module, forward_of(module), define_forward(agent)) {}

  /// Runs the module on its owner, as `Agent::call` runs a function. Arguments that are tensors
  /// move to the device of the module's parameters there.
  Result operator()(const Plain<Parameters>&... arguments) const {
    return detail::calls::call<Result>(*engine(), spec(), reference_, arguments...);
  }

  /// The same as `Agent::call_async`.
  Future<Result> forward_async(detail::calls::ByValue<Parameters>... arguments) const {
    detail::Reference self = reference_;
    return detail::calls::call_async<Result>(*engine(), spec(), self, arguments...);
  }

  /// The same as `Agent::remote`: the result stays on the owner.
  rpc::RRef<Result> forward_remote(detail::calls::ByValue<Parameters>... arguments) const {
    namespace calls = detail::calls;
    detail::Reference self = reference_;
    const detail::Reference result = new_result();
    calls::CallSpec keeping = spec();
    keeping.keep_as = {&result, calls::encode_result<detail::Reference>};
    detail::await_creation(
        result, calls::call_async<detail::ValueInfo>(*engine(), keeping, self, arguments...));
    return rpc::RRef<Result>(result);
  }

 private:
  friend struct detail::Codec<RemoteModule>;

  template <class Model>
  static std::shared_ptr<void> forward_of(const Model& module) {
    static_assert(std::is_invocable_r_v<Result, Model&, Plain<Parameters>...>,
                  "cohort: the module cannot be called with this RemoteModule's signature. Give "
                  "one, as in RemoteModule<Tensor(Tensor, Tensor)>");
    return std::make_shared<Forward>(module);
  }

  template <class T>
  static T moved_to(Device device, T argument) {
    if constexpr (std::is_same_v<T, Tensor>) {
      if (argument.defined()) return argument.to(device);
    }
    return argument;
  }

  static Result serve(const detail::Reference& self, Plain<Parameters>... arguments) {
    const Target target = target_of(self);
    return (*static_cast<Forward*>(target.forward))(
        moved_to(target.device, std::move(arguments))...);
  }

  /// One function serves all of an agent's modules with this signature.
  static std::string define_forward(rpc::Agent& agent) {
    static const std::string name = new_forward_name();
    try {
      agent.define(Call(name), serve);
    } catch (const ArgumentError&) {  // NOLINT(bugprone-empty-catch): an earlier module did it.
    }
    return name;
  }

  detail::calls::CallSpec spec() const {
    return detail::calls::spec_of(owner(), Call(forward_name_));
  }
};

template <std::derived_from<nn::Module> Model>
RemoteModule(rpc::Agent&, const Model&) -> RemoteModule<>;

}  // namespace cohort

template <class Result, class... Parameters>
struct cohort::detail::Codec<cohort::RemoteModule<Result(Parameters...)>> {
  using Module = RemoteModule<Result(Parameters...)>;

  // Each call checks its signature, which may well mention this type.
  static void describe(Description& type) {
    type.word("remote module");
    type.number(sizeof...(Parameters));
  }
  static void encode(detail::ObjectWriter& out, const Module& module) {
    out.put(module.reference_);
    out.put(module.forward_name_);
  }
  static void decode(detail::ObjectReader& in, Module& module) {
    in.get(module.reference_);
    in.get(module.forward_name_);
  }
};
