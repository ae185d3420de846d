#include "libtorch/unread_gradients.hpp"

#include <mutex>
#include <unordered_map>

#include "core/error/report.hpp"
#include "libtorch/engine.hpp"

namespace cohort::libtorch {
namespace {

using WeakLeaf = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

struct UnreadLeaves {
  std::mutex mutex;
  /// Each value keeps its key from being reused.
  std::unordered_map<const c10::TensorImpl*, WeakLeaf> leaves;
};

UnreadLeaves& unread_leaves() {
  static auto* const instance = new UnreadLeaves;  // Never destroyed: a static agent may serve.
  return *instance;
}

}  // namespace

void note_unread_gradient(const at::Tensor& leaf) {
  auto& [mutex, leaves] = unread_leaves();
  const std::lock_guard lock(mutex);
  std::erase_if(leaves, [](const auto& entry) { return entry.second.expired(); });
  leaves.emplace(leaf.unsafeGetTensorImpl(), WeakLeaf(leaf.getIntrusivePtr()));
}

void require_no_unread_gradient(const at::Tensor& leaf) {
  auto& [mutex, leaves] = unread_leaves();
  const std::lock_guard lock(mutex);
  if (!leaves.contains(leaf.unsafeGetTensorImpl())) return;
  leaves.clear();  // One error stands for all of a model's parameters.
  cohort::detail::fail<StateError>(
      "backward: nothing has read the gradient that {} got in an earlier AutogradContext. "
      "torch::optim steps from grad(), which a context leaves alone. Use a DistributedOptimizer, "
      "or set mutable_grad() from context.gradients() before the step, or freeze the tensor with "
      "requires_grad_(false). To skip a step on purpose, call context.gradients() all the same",
      describe(leaf));
}

}  // namespace cohort::libtorch
