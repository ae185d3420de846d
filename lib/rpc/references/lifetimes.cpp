#include "rpc/references/lifetimes.hpp"

namespace cohort::detail::rpc {

std::shared_ptr<Value> Lifetimes::find_or_add(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  if (closed_) return nullptr;
  std::shared_ptr<Value>& value = entries_[id].value;
  if (!value) {
    value = std::make_shared<Value>();
    value->expect_reply();
  }
  return value;
}

void Lifetimes::return_weight(std::span<const Release> releases) {
  std::vector<std::shared_ptr<Value>> freed;
  {
    const std::lock_guard lock(mutex_);
    if (closed_) return;
    for (const Release& release : releases) {
      const auto entry = entries_.try_emplace(release.value).first;
      if (!entry->second.weights.return_weight(release)) continue;
      if (entry->second.value) freed.push_back(std::move(entry->second.value));
      entries_.erase(entry);
    }
  }
  // Free the values now, even if a `UserReference` that another thread is destroying still points
  // to one.
  for (const auto& value : freed) value->discard();
}

void Lifetimes::send(int owner, const Release& release) noexcept {
  const std::lock_guard lock(mutex_);
  if (closed_) return;
  outgoing_.emplace_back(owner, release);
  has_outgoing_.store(true, std::memory_order_release);
}

Lifetimes::Batches Lifetimes::take_outgoing() {
  Batches batches;
  const std::lock_guard lock(mutex_);
  std::size_t kept = 0;
  for (const auto& item : outgoing_) {
    if (hold_back_ && hold_back_()) {
      outgoing_[kept++] = item;
    } else {
      batches[item.first].push_back(item.second);
    }
  }
  outgoing_.resize(kept);
  has_outgoing_ = kept > 0;
  return batches;
}

void Lifetimes::hold_back_if(std::function<bool()> condition) {
  const std::lock_guard lock(mutex_);
  hold_back_ = std::move(condition);
}

void Lifetimes::close(const std::exception_ptr& error) {
  std::unique_lock lock(mutex_);
  closed_ = true;
  outgoing_ = {};
  has_outgoing_ = false;
  const auto entries = std::exchange(entries_, {});
  lock.unlock();
  for (const auto& [id, entry] : entries) {
    if (!entry.value) continue;
    entry.value->fail(error);
    entry.value->discard();
  }
}

std::size_t Lifetimes::live_values() const {
  const std::lock_guard lock(mutex_);
  return entries_.size();
}

}  // namespace cohort::detail::rpc
