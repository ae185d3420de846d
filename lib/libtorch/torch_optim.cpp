#include "libtorch/torch_optim.hpp"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

#include "core/error/report.hpp"
#include "libtorch/engine.hpp"
#include "libtorch/gradients.hpp"

namespace cohort::detail::libtorch {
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
  bool is_in_grad =
      false;  ///< Whether this rank's last gradient reached `grad()`, and was left there.
  bool is_unread = false;
  bool is_missed = false;  ///< Whether an unread gradient never reached `grad()`.
  std::optional<double> magnitude_when_read;  ///< Of a shared gradient, until the next pass.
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

double largest_magnitude(const at::Tensor& gradient) {
  if (!gradient.defined()) return 0;
  const at::Tensor values =
      gradient.is_sparse() ? gradient.detach().coalesce().values() : gradient.detach();
  return values.numel() > 0 ? values.abs().max().item<double>() : 0;
}

// Zeroing, clipping, averaging and assigning the context's gradient never make `grad()` larger.
void require_not_added_twice(const at::Tensor& leaf, WatchedLeaf& watched) {
  const std::optional<double> before = std::exchange(watched.magnitude_when_read, std::nullopt);
  const bool has_grown = before && largest_magnitude(leaf.grad()) > *before;
  if (!has_grown) return;
  // One error stands for all of a model's parameters.
  for (auto& entry : watched_leaves().entries) entry.second.magnitude_when_read.reset();
  fail<StateError>(
      "backward: grad() of {} has grown since its gradient was read from an AutogradContext. "
      "backward had already added that gradient to grad(), so adding it by hand counts it twice. "
      "Leave the sum to backward. If grad() was set on purpose, call zero_grad() after the step",
      describe(leaf));
}

}  // namespace

bool share_with_torch_optim(const at::Tensor& leaf, const at::Tensor& gradient, bool may_store) {
  if (!may_store) return false;
  const std::lock_guard lock(watched_leaves().mutex);
  WatchedLeaf& watched = watched_leaves().of(leaf);
  require_not_added_twice(leaf, watched);
  watched.is_in_grad = !leaf.grad().defined() || watched.is_shared(leaf.grad());
  if (!watched.is_in_grad) return false;
  at::Tensor& grad = leaf.mutable_grad();
  grad = owned_gradient(sum_of_gradients(std::move(grad), gradient));
  watched.shared.emplace(grad.getIntrusivePtr());
  watched.shared_version = grad._version();
  watched_leaves().has_shared = true;
  return true;
}

bool has_shared_gradients() noexcept { return watched_leaves().has_shared; }

void withdraw_shared_gradient(const at::Tensor& leaf) {
  const std::lock_guard lock(watched_leaves().mutex);
  const auto entry = watched_leaves().entries.find(leaf.unsafeGetTensorImpl());
  if (entry == watched_leaves().entries.end()) return;
  WatchedLeaf& watched = entry->second;
  watched.magnitude_when_read.reset();  // That pass may make `grad()` larger.
  if (!watched.is_shared(leaf.grad()) || leaf.grad()._version() != watched.shared_version) return;
  leaf.mutable_grad().reset();
  watched.is_in_grad = false;
}

void note_read_gradient(const at::Tensor& leaf, const at::Tensor& gradient) {
  const std::lock_guard lock(watched_leaves().mutex);
  WatchedLeaf& watched = watched_leaves().of(leaf);
  if (!watched.is_shared(leaf.grad())) return;
  watched.magnitude_when_read =
      std::max(largest_magnitude(leaf.grad()), largest_magnitude(gradient));
}

void note_unread_gradient(const at::Tensor& leaf, bool missed) {
  const std::lock_guard lock(watched_leaves().mutex);
  WatchedLeaf& watched = watched_leaves().of(leaf);
  watched.is_unread = true;
  watched.is_missed = watched.is_missed || missed;
}

void require_no_unread_gradient(const at::Tensor& leaf) {
  const std::lock_guard lock(watched_leaves().mutex);
  WatchedLeaf& watched = watched_leaves().of(leaf);
  if (!std::exchange(watched.is_unread, false)) return;
  if (watched.is_in_grad && !watched.is_missed) return;
  // One error stands for all of a model's parameters.
  for (auto& entry : watched_leaves().entries)
    entry.second.is_unread = entry.second.is_missed = false;
  fail<StateError>(
      "backward: nothing has read the gradient that {} got in an earlier AutogradContext. "
      "torch::optim steps from grad(), which lacks it, because the pass came from another rank or "
      "grad() held another gradient. Use a DistributedOptimizer, or set mutable_grad() from the "
      "context before the step, or freeze the tensor with requires_grad_(false). To skip a step on "
      "purpose, call context.gradients() all the same",
      describe(leaf));
}

}  // namespace cohort::detail::libtorch
