#include <cohort/libtorch/model_parallel.hpp>

#include <map>

#include <c10/core/GradMode.h>

#include "core/error/report.hpp"
#include "libtorch/engine.hpp"
#include "libtorch/engine_wrapper.hpp"
#include "libtorch/gradients.hpp"
#include "libtorch/startup.hpp"
#include "libtorch/storage_adapter.hpp"
#include "model_parallel/contexts.hpp"
#include "model_parallel/coordinator.hpp"

namespace cohort::detail::libtorch {
namespace {

using model_parallel::ActiveContext;
using model_parallel::ContextState;

constexpr const char* optimizer_name = "DistributedOptimizer";

/// A parameter, with its place in the whole optimizer.
using Numbered = std::pair<std::size_t, rpc::RRef<at::Tensor>>;

constexpr rpc::Function<std::vector<rpc::RRef<Tensor>>(std::vector<Numbered>)> adapters_call{
    "cohort.libtorch.adapters"};
constexpr rpc::Function<at::Tensor(rpc::RRef<at::Tensor>)> gradient_call{
    "cohort.libtorch.gradient"};

at::Tensor gradient_in(model_parallel::ContextState& context, const at::Tensor& leaf) {
  if (!leaf.defined()) fail("gradient: the torch::Tensor is undefined");
  if (!leaf.is_leaf()) {
    fail("gradient: {} was computed from another tensor, and only leaves keep a gradient",
         describe(leaf));
  }
  return has_accumulation_hooks(leaf) ? leaf.grad() : Gradients::of(context).find(leaf);
}

void refuse_if_data_parallel(const at::Tensor& parameter, const std::string& name) {
  if (!has_accumulation_hooks(parameter)) return;
  fail(
      "{}: {} is under DistributedDataParallel, which takes its gradient; give it to a local "
      "optimizer",
      optimizer_name, name);
}

Tensor adapter_to_train(const at::Tensor& parameter, std::size_t number) {
  if (!parameter.defined()) fail("{}: parameter {} is undefined", optimizer_name, number);
  const std::string name = fmt::format("parameter {}, {},", number, describe(parameter));
  if (!parameter.is_leaf()) {
    fail(
        "{}: {} was computed from another tensor or came from another rank, and so never gets a "
        "gradient; detach() it, then call requires_grad_",
        optimizer_name, name);
  }
  if (!StorageAdapter::can_adapt(parameter)) {
    fail(
        "{}: {} cannot be trained: it must be a strided float32 or float64 tensor of at most {} "
        "dimensions, on the host or the rank's GPU, and made outside InferenceMode",
        optimizer_name, name, Dims::capacity);
  }
  refuse_if_data_parallel(parameter, name);
  return StorageAdapter::of(parameter)->handle_for_optimizer();
}

class TorchAutograd final : public model_parallel::ForeignAutograd {
 public:
  void enable(rpc::Agent& agent) const override {
    install_engine_wrapper();
    agent.define(adapters_call, [&agent](const std::vector<Numbered>& parameters) {
      std::vector<rpc::RRef<Tensor>> adapters;
      adapters.reserve(parameters.size());
      for (const auto& [number, parameter] : parameters) {
        adapters.push_back(agent.own(adapter_to_train(parameter.local_value(), number)));
      }
      return adapters;
    });
    agent.define(gradient_call, [](const rpc::RRef<at::Tensor>& leaf) {
      return context_gradient(leaf.local_value());
    });
  }

  bool is_grad_enabled() const noexcept override { return c10::GradMode::is_enabled(); }
  void set_grad_enabled(bool enabled) const noexcept override {
    c10::GradMode::set_enabled(enabled);
  }

  std::optional<Gradient> gradient(const Tensor& handle) const override {
    const std::shared_ptr<StorageAdapter> adapter = StorageAdapter::behind(handle);
    if (!adapter) return {};
    const at::Tensor& parameter = adapter->parameter();
    if (!adapter->is_current()) {
      fail<StateError>(
          "{}: a parameter, {}, has been given other memory since the optimizer was made, as by "
          "to() or set_data(); make the optimizer afterwards",
          optimizer_name, describe(parameter));
    }
    refuse_if_data_parallel(parameter, "a parameter");
    const at::Tensor total =
        Gradients::of(*model_parallel::ActiveContext::current(optimizer_name).state)
            .find_for_step(parameter);
    if (!total.defined()) return Gradient();
    if (!total.is_sparse()) return Gradient{to_cohort(total)};
    return Gradient{to_cohort(total._values()), to_cohort(total._indices().select(0, 0))};
  }

  void note_step(const Tensor& handle) const override {
    if (const std::shared_ptr<StorageAdapter> adapter = StorageAdapter::behind(handle))
      adapter->note_step();
  }
};

}  // namespace

void add_autograd() { model_parallel::foreign_autograd() = new TorchAutograd; }

}  // namespace cohort::detail::libtorch

namespace cohort::libtorch {

using namespace detail::libtorch;
using detail::ContextScope;
using detail::fail;
namespace calls = detail::calls;

void AutogradContext::backward(const at::Tensor& root, const BackwardOptions& options) const {
  backward(std::vector{root}, options);
}

void AutogradContext::backward(const std::vector<at::Tensor>& roots,
                               const BackwardOptions& options) const {
  std::vector<cohort::detail::model_parallel::Root> seeded;
  for (const at::Tensor& root : roots) {
    if (!root.defined()) fail("backward: the torch::Tensor is undefined");
    if (root.numel() != 1 || !root.is_floating_point()) {
      fail("backward: {} is not a single real value; reduce it with sum() or mean()",
           describe(root));
    }
    if (!root.requires_grad()) {
      fail<StateError>(
          "backward: {} has no history: nothing that it was computed from requires a gradient, or "
          "grad mode was off, or it came from another rank outside the AutogradContext",
          describe(root));
    }
    seeded.push_back({root_history_of(root), {Tensor::ones({1})}});
  }
  const auto run = [&] {
    cohort::detail::model_parallel::coordinate_backward(*this, std::move(seeded), options);
  };
  // Running inside a LibTorch pass lets hooks queue callbacks. A handler does not do so, since it
  // could then not give way to the handlers that bring its gradients.
  cohort::detail::current_fiber() != nullptr ? run() : within_torch_pass(run);
}

at::Tensor AutogradContext::gradient(const at::Tensor& leaf) const {
  return gradient_in(detail::model_parallel::state_of(*this), leaf);
}

at::Tensor AutogradContext::gradient(const rpc::RRef<at::Tensor>& leaf) const {
  const auto engine = detail::model_parallel::state_of(*this).contexts().engine("gradient");
  const ContextScope scope(cohort::detail::context_of(*this));
  return calls::call<at::Tensor>(*engine, calls::spec_of(leaf.owner(), gradient_call), leaf);
}

std::vector<LeafGradient> AutogradContext::gradients() const {
  return Gradients::of(detail::model_parallel::state_of(*this)).all();
}

at::Tensor context_gradient(const at::Tensor& leaf) {
  return gradient_in(*ActiveContext::current("context_gradient").state, leaf);
}

std::vector<LeafGradient> context_gradients() {
  return Gradients::of(*ActiveContext::current("context_gradients").state).all();
}

DistributedOptimizer::Parameters DistributedOptimizer::adapters_of(
    const Engine& engine, const TorchParameters& parameters, std::size_t first_number) {
  const auto agent = engine.lock();
  if (!agent) fail<StateError>("{}: its agent has been destroyed", optimizer_name);
  cohort::detail::model_parallel::Contexts::of(optimizer_name, *agent);
  std::map<int, std::vector<Numbered>> by_owner;
  std::size_t number = first_number;
  for (const rpc::RRef<at::Tensor>& parameter : parameters) {
    if (!parameter.valid()) fail("{}: parameter {} is an empty reference", optimizer_name, number);
    by_owner[parameter.owner()].emplace_back(number++, parameter);
  }

  const ContextScope no_context(nullptr);
  std::vector<Future<Parameters>> answers;
  answers.reserve(by_owner.size());
  for (auto [owner, owned] : by_owner) {
    answers.push_back(
        calls::call_async<Parameters>(*agent, calls::spec_of(owner, adapters_call), owned));
  }
  wait_all(answers);

  Parameters adapters(parameters.size());
  auto answer = answers.cbegin();
  for (const auto& [owner, owned] : by_owner) {
    const Parameters& made = (answer++)->get();
    for (std::size_t i = 0; i < owned.size(); ++i)
      adapters[owned[i].first - first_number] = made[i];
  }
  return adapters;
}

}  // namespace cohort::libtorch
