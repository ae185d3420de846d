#include <utility>

#include "autograd/graph.hpp"
#include "autograd/leaf.hpp"
#include "core/array/dispatch.hpp"
#include "tensor/access.hpp"

namespace cohort {

using namespace detail::autograd;

using detail::fail;

Tensor Tensor::set_requires_grad(bool required) const {
  if (required) detail::require_real(dtype(), "set_requires_grad");
  Leaf& leaf = leaf_state("set_requires_grad", *this);
  leaf.requires_grad = required;
  leaf.untracked_origin.reset();  // The program wants a leaf of its own.
  if (auto* const access_guard = detail::tensor::StorageAccess::access_guard(*storage());
      access_guard != nullptr && required) {
    access_guard->note_requires_grad();
  }
  return *this;
}

bool Tensor::requires_grad() const {
  const Leaf* leaf = find_leaf(*this);
  return leaf != nullptr ? leaf->requires_grad
                         : impl().autograd || detail::tensor::lacks_history(impl());
}

Tensor Tensor::grad() const {
  const Gradient gradient = gradient_for(*this, autograd::GradientUse::read);
  if (!gradient.defined()) return {};
  Tensor dense = to_dense(gradient, shape());
  if (gradient.is_sparse()) leaf_state("grad", dense).copies_sparse_gradient = true;
  return dense;
}

Gradient gradient_of(const Tensor& leaf) {
  Leaf* state = find_leaf(leaf);
  if (state == nullptr) return {};
  const std::lock_guard lock(state->mutex);
  return state->gradient.total(leaf.shape());
}

void set_gradient(const Tensor& leaf, Gradient gradient) {
  check_gradient("set_gradient", gradient, leaf.dtype(), leaf.shape());
  check_device("set_gradient", gradient, leaf.device());
  Leaf& state = leaf_state("set_gradient", leaf);
  // History could lead back to the leaf, and such a cycle would never be freed.
  if (gradient.defined() && detail::tensor::TensorAccess::data(gradient.values).autograd) {
    gradient.values = gradient.values.detach();
  }
  const std::lock_guard lock(state.mutex);
  state.gradient = std::move(gradient);
  state.bypassed = false;
}

namespace detail::autograd {

bool expects_sparse_gradient(const Tensor& leaf) {
  const Leaf* state = find_leaf(leaf);
  return state != nullptr && state->expects_sparse;
}

Leaf* find_leaf(const Tensor& tensor) {
  auto* vertex = static_cast<Vertex*>(tensor::TensorAccess::data(tensor).autograd.get());
  return vertex != nullptr && vertex->is_leaf ? static_cast<Leaf*>(vertex) : nullptr;
}

Leaf& leaf_state(std::string_view operation, const Tensor& tensor) {
  auto& slot = tensor::TensorAccess::data(tensor).autograd;
  if (!slot) slot = std::make_shared<Leaf>();
  Leaf* leaf = find_leaf(tensor);
  if (leaf == nullptr) {
    fail("{}: the tensor is the result of {}, not a leaf; detach() it first", operation,
         static_cast<const Node&>(*slot).name);
  }
  return *leaf;
}

std::shared_ptr<LeafHook> hook_of(const Tensor& leaf) {
  Leaf* state = find_leaf(leaf);
  if (state == nullptr) return nullptr;
  const std::lock_guard lock(state->mutex);
  return state->hook.lock();
}

Gradient gradient_for(const Tensor& leaf, GradientUse use) {
  Leaf* const state = find_leaf(leaf);
  if (state == nullptr) return {};
  std::unique_lock lock(state->mutex);
  if (use == GradientUse::step && state->bypassed) {
    fail<StateError>(
        "step: a gradient of {} is only in an AutogradContext, since the pass came from another "
        "rank, or before this optimizer had the parameter. Use a DistributedOptimizer, or pass "
        "step the result of context_gradient, or call zero_grad to go without that gradient",
        to_string(leaf.layout()));
  }
  Gradient gradient = state->gradient.total(leaf.shape());
  const std::shared_ptr<LeafHook> hook = state->hook.lock();
  lock.unlock();
  if (hook && gradient.defined()) hook->check_use(use);
  return gradient;
}

void note_optimizer(const Tensor& leaf, OptimizerKind kind) {
  Leaf* const state = find_leaf(leaf);
  if (state == nullptr) return;
  const std::lock_guard lock(state->mutex);
  state->optimizer = kind;
}

void share_with_local_optimizer(const Tensor& leaf, const GradientSum& gradient, bool may_store) {
  Leaf& state = leaf_state("backward", leaf);
  const std::lock_guard lock(state.mutex);
  if (may_store && state.optimizer == OptimizerKind::local) {
    state.gradient.accumulate(gradient, leaf.shape());
  } else {
    state.bypassed = true;
  }
}

}  // namespace detail::autograd

namespace autograd {

void set_leaf_hook(const Tensor& leaf, const std::shared_ptr<LeafHook>& hook) {
  Leaf& state = leaf_state("set_leaf_hook", leaf);
  const std::lock_guard lock(state.mutex);
  if (!state.hook.expired()) {
    fail<StateError>(
        "set_leaf_hook: {} has a hook already, perhaps from another DistributedDataParallel; "
        "destroy that first",
        to_string(leaf.layout()));
  }
  state.hook = hook;
}

}  // namespace autograd
}  // namespace cohort
