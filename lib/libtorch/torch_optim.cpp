#include "libtorch/torch_optim.hpp"

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "core/error/report.hpp"
#include "libtorch/engine.hpp"
#include "libtorch/gradients.hpp"

namespace cohort::libtorch {
namespace {

using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

struct WatchedLeaf {
  explicit WatchedLeaf(const at::Tensor& tensor) : leaf(tensor.getIntrusivePtr()) {}

  bool is_shared(const at::Tensor& grad) const {
    return shared && shared->_unsafe_get_target() == grad.unsafeGetTensorImpl();
  }

  WeakTensor leaf;                   ///< Keeps its address from being reused.
  std::optional<WeakTensor> shared;  ///< What a context last stored in `grad()`.
  std::int64_t shared_version = 0;
  bool is_in_grad = false;  ///< Whether the last gradient reached `grad()`, and was left there.
  bool is_unread = false;
};

struct WatchedLeaves {
  WatchedLeaf& of(const at::Tensor& leaf) {
    if (entries.size() > 2 * size_after_pruning) {
      std::erase_if(entries, [](const auto& entry) { return entry.second.leaf.expired(); });
      size_after_pruning = entries.size();
    }
    return entries.try_emplace(leaf.unsafeGetTensorImpl(), leaf).first->second;
  }

  std::mutex mutex;
  std::unordered_map<const c10::TensorImpl*, WatchedLeaf> entries;
  std::size_t size_after_pruning = 0;
  std::atomic<bool> has_shared = false;
};

WatchedLeaves& watched_leaves() {
  static auto* const instance = new WatchedLeaves;  // Never destroyed: a static agent may serve.
  return *instance;
}

}  // namespace

void share_with_torch_optim(const at::Tensor& leaf, const at::Tensor& gradient, bool may_store) {
  const std::lock_guard lock(watched_leaves().mutex);
  WatchedLeaf& watched = watched_leaves().of(leaf);
  watched.is_in_grad = may_store && (!leaf.grad().defined() || watched.is_shared(leaf.grad()));
  if (!watched.is_in_grad) return;
  at::Tensor& grad = leaf.mutable_grad();
  grad = owned_gradient(sum_of_gradients(std::move(grad), gradient));
  watched.shared.emplace(grad.getIntrusivePtr());
  watched.shared_version = grad._version();
  watched_leaves().has_shared = true;
}

bool has_shared_gradients() noexcept { return watched_leaves().has_shared; }

void withdraw_shared_gradient(const at::Tensor& leaf) {
  const std::lock_guard lock(watched_leaves().mutex);
  const auto entry = watched_leaves().entries.find(leaf.unsafeGetTensorImpl());
  if (entry == watched_leaves().entries.end()) return;
  WatchedLeaf& watched = entry->second;
  if (!watched.is_shared(leaf.grad()) || leaf.grad()._version() != watched.shared_version) return;
  leaf.mutable_grad().reset();
  watched.is_in_grad = false;
}

void note_unread_gradient(const at::Tensor& leaf) {
  const std::lock_guard lock(watched_leaves().mutex);
  watched_leaves().of(leaf).is_unread = true;
}

void require_no_unread_gradient(const at::Tensor& leaf) {
  const std::lock_guard lock(watched_leaves().mutex);
  WatchedLeaf& watched = watched_leaves().of(leaf);
  if (!std::exchange(watched.is_unread, false) || watched.is_in_grad) return;
  // One error stands for all of a model's parameters.
  for (auto& entry : watched_leaves().entries) entry.second.is_unread = false;
  cohort::detail::fail<StateError>(
      "backward: nothing has read the gradient that {} got in an earlier AutogradContext. "
      "torch::optim steps from grad(), which lacks it, because the pass came from another rank or "
      "grad() held another gradient. Use a DistributedOptimizer, or set mutable_grad() from the "
      "context before the step, or freeze the tensor with requires_grad_(false). To skip a step on "
      "purpose, call context.gradients() all the same",
      describe(leaf));
}

}  // namespace cohort::libtorch
