#include "libtorch/gradients.hpp"

#include <unordered_set>

#include "libtorch/torch_optim.hpp"

namespace cohort::detail::libtorch {
namespace {

bool is_reusable(const at::Tensor& tensor) {
  return tensor.layout() == c10::kStrided && !tensor._is_zerotensor() && !tensor.is_conj() &&
         !tensor.is_neg() && !tensor.requires_grad() && tensor.is_contiguous() &&
         is_sole_owner(tensor);
}

struct LiveGradients {
  std::mutex mutex;
  std::unordered_set<const Gradients*> all;
};

LiveGradients& live_gradients() {
  static auto* const instance = new LiveGradients;  // Never destroyed: a static agent may serve.
  return *instance;
}

}  // namespace

bool is_sole_owner(const at::Tensor& tensor) {
  // A view holds its base, which holds the storage too.
  const bool holds_base = tensor.is_view() && tensor._base().use_count() == 1;
  return tensor.use_count() == 1 && tensor.storage().use_count() == (holds_base ? 2 : 1);
}

at::Tensor owned_gradient(at::Tensor gradient) {
  if (gradient.is_sparse()) return gradient.is_coalesced() ? gradient.clone() : gradient.coalesce();
  if (gradient.layout() != c10::kStrided) gradient = gradient.to_dense();
  if (is_reusable(gradient)) return gradient;
  return gradient.clone(c10::MemoryFormat::Contiguous);
}

at::Tensor sum_of_gradients(at::Tensor total, at::Tensor term) {
  if (!term.defined()) return total;
  if (!total.defined()) return term;
  if (total.is_sparse() && term.is_sparse() && total.sparse_dim() != term.sparse_dim()) {
    total = total.to_dense();
  }
  if (total.layout() != c10::kStrided) std::swap(total, term);  // Only dense + sparse exists.
  if (!is_reusable(total)) return total.add(term);
  total.add_(term);
  return total;
}

Gradients::Gradients() {
  const std::lock_guard lock(live_gradients().mutex);
  live_gradients().all.insert(this);
}

Gradients::~Gradients() {
  for (const LeafGradient& total : totals_) {
    const auto unread = unread_.find(total.leaf.unsafeGetTensorImpl());
    if (unread != unread_.end()) note_unread_gradient(total.leaf, /*missed=*/unread->second);
  }
  const std::lock_guard lock(live_gradients().mutex);
  totals_.clear();
  live_gradients().all.erase(this);
}

std::size_t Gradients::handles_outside_contexts(const at::Tensor& leaf) {
  const std::lock_guard lock(live_gradients().mutex);
  std::size_t inside = 0;
  for (const Gradients* const gradients : live_gradients().all) {
    const std::lock_guard inner(gradients->mutex_);
    inside += gradients->places_.count(leaf.unsafeGetTensorImpl());
  }
  return leaf.use_count() - inside;
}

void Gradients::expect_read(const at::Tensor& leaf, bool is_in_grad) {
  const std::lock_guard lock(mutex_);
  bool& missed = unread_[leaf.unsafeGetTensorImpl()];
  missed = missed || !is_in_grad;
}

void Gradients::note_read(const LeafGradient& total) const {
  auto unread = unread_.extract(total.leaf.unsafeGetTensorImpl());
  if (unread && !unread.mapped()) note_read_gradient(total.leaf, total.gradient);
}

void Gradients::discount_unread() {
  const std::lock_guard lock(mutex_);
  unread_.clear();
}

void Gradients::add(const at::Tensor& leaf, at::Tensor gradient) {
  const std::lock_guard lock(mutex_);
  const auto [place, is_new] = places_.try_emplace(leaf.unsafeGetTensorImpl(), totals_.size());
  if (is_new) totals_.push_back({leaf, {}});
  at::Tensor& total = totals_[place->second].gradient;
  total = owned_gradient(sum_of_gradients(std::move(total), std::move(gradient)));
}

at::Tensor Gradients::find(const at::Tensor& leaf) const {
  const std::lock_guard lock(mutex_);
  const auto place = places_.find(leaf.unsafeGetTensorImpl());
  if (place == places_.end()) return {};
  note_read(totals_[place->second]);
  return totals_[place->second].gradient;
}

at::Tensor Gradients::find_for_step(const at::Tensor& leaf) {
  const std::lock_guard lock(mutex_);
  unread_.erase(leaf.unsafeGetTensorImpl());
  const auto place = places_.find(leaf.unsafeGetTensorImpl());
  if (place == places_.end()) return {};
  at::Tensor& total = totals_[place->second].gradient;
  if (total.is_sparse() && total.sparse_dim() != 1) total = total.to_dense();
  return total;
}

std::vector<LeafGradient> Gradients::all() const {
  const std::lock_guard lock(mutex_);
  for (const LeafGradient& total : totals_) note_read(total);
  return totals_;
}

}  // namespace cohort::detail::libtorch
