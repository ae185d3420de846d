#include "data_parallel/ddp/module_adapter.hpp"

#include <algorithm>

#include "autograd/graph.hpp"
#include "autograd/leaf.hpp"
#include "core/error/report.hpp"
#include "data_parallel/checks/divergence_check.hpp"
#include "data_parallel/replica/replica.hpp"
#include "tensor/access.hpp"

namespace cohort::detail::data_parallel {
namespace {

/// Passes autograd's and the optimizers' calls for one parameter on to its replica.
class ParameterHook final : public optim::GuardedLeaf {
 public:
  ParameterHook(Replica& replica, const ParameterAdapter& parameter)
      : replica_(replica.weak_from_this()),
        check_(replica.find<ReplicaDivergenceCheck>()),
        parameter_(parameter) {}

  std::shared_ptr<Replica> replica() const { return std::shared_ptr<Replica>(replica_); }

  Guard guard() const override {
    if (check_ == nullptr) return {};
    return {std::shared_ptr<optim::StepGuard>(replica(), check_), *parameter_.index()};
  }

  Tensor destination(const Tensor& /*leaf*/) override {
    return in_pass()->gradient_destination(parameter_);
  }

  void accept(const Tensor& /*leaf*/, const Gradient& gradient) override {
    in_pass()->accept_gradient(parameter_, gradient);
  }

  void check_use(autograd::GradientUse use) const override {
    const std::shared_ptr<Replica> owner = replica();
    if (parameter_.slot() && owner->reducer().placement() != GradientPlacement::replicated) {
      fail<StateError>(
          "the gradient is sharded, so no rank holds all of it. Use the ShardedOptimizer's "
          "step() and clip_grad_norm(), or call its gather_gradients() first");
    }
    if (use == autograd::GradientUse::step && check_ != nullptr) owner->require_reduced();
  }

 private:
  std::shared_ptr<Replica> in_pass() const {
    std::shared_ptr<Replica> owner = replica();
    owner->enter_pass();
    return owner;
  }

  std::weak_ptr<Replica> replica_;
  ReplicaDivergenceCheck* check_;  ///< Null without `check_drift`.
  const ParameterAdapter& parameter_;
};

/// Its `values` are the parameter itself.
class ModuleParameter final : public ParameterAdapter {
 public:
  using ParameterAdapter::ParameterAdapter;

  bool is_trainable() const override { return values().requires_grad(); }
  void set_trainable(bool trainable) override { values().set_requires_grad(trainable); }
  bool has_sparse_gradients() const override { return autograd::expects_sparse_gradient(values()); }
  Gradient gradient() const override { return gradient_of(values()); }
  void set_gradient(const Gradient& gradient) override { cohort::set_gradient(values(), gradient); }

  void attach(Replica& replica) override {
    hook_ = std::make_shared<ParameterHook>(replica, *this);
    autograd::set_leaf_hook(values(), hook_);
  }

 private:
  std::shared_ptr<ParameterHook> hook_;
};

}  // namespace

const nn::Module& ModuleAdapter::module_of(const Replica& replica) noexcept {
  assert(dynamic_cast<const ModuleAdapter*>(&replica.model()) != nullptr);
  return static_cast<const ModuleAdapter&>(replica.model()).module_;
}

std::shared_ptr<Replica> ModuleAdapter::replica_of(const Tensor& parameter) {
  const auto hook = std::dynamic_pointer_cast<ParameterHook>(autograd::hook_of(parameter));
  return hook ? hook->replica() : nullptr;
}

void ModuleAdapter::update() {
  // Every pass calls this, so it makes the names only if something has changed.
  if (std::ranges::equal(module_.parameters(), parameters_, &Tensor::is, {},
                         &ParameterAdapter::values))
    return;
  parameters_.clear();
  for (const auto& [name, parameter] : module_.named_parameters()) {
    std::unique_ptr<ParameterAdapter>& adapter = adapters_[&tensor::TensorAccess::data(parameter)];
    if (!adapter) adapter = std::make_unique<ModuleParameter>(name, parameter);
    parameters_.push_back(adapter.get());
  }
}

}  // namespace cohort::detail::data_parallel

void cohort::sync_params(const Group& group, const nn::Module& model, int root,
                         const SyncOptions& options) {
  detail::data_parallel::ModuleAdapter adapter(model);
  detail::data_parallel::broadcast_model(group, adapter, root, options);
}
