#include "rpc/references/value.hpp"

namespace cohort::detail::rpc {

void Value::resolve(const ValueInfo& info, KeptValue kept, std::shared_ptr<OwnerLock> owner_lock) {
  std::unique_lock lock(mutex_);
  if (is_known()) return;
  info_ = info;
  has_lost_history_ = info.has_lost_history;
  kept_ = std::move(kept);
  owner_lock_ = std::move(owner_lock);
  known_.store(true, std::memory_order_release);
  wake(std::move(lock), nullptr);
}

void Value::fail(std::exception_ptr failure) {
  std::unique_lock lock(mutex_);
  if (is_known()) return;
  failure_ = std::move(failure);
  known_.store(true, std::memory_order_release);
  wake(std::move(lock), nullptr);
}

bool Value::when_known(Waiter waiter) {
  {
    const std::lock_guard lock(mutex_);
    if (!is_known()) {
      waiters_.push_back(std::move(waiter));
      return !expected_.exchange(true);
    }
  }
  waiter(nullptr);
  return false;
}

void Value::fail_waiters(const std::exception_ptr& error) {
  std::unique_lock lock(mutex_);
  expected_ = false;
  wake(std::move(lock), error);
}

void Value::discard() noexcept {
  kept_ = {};
  owner_lock_.reset();
}

void Value::wake(std::unique_lock<std::mutex> lock, const std::exception_ptr& error) {
  const std::vector<Waiter> waiters = std::exchange(waiters_, {});
  lock.unlock();
  for (const Waiter& waiter : waiters) waiter(error);
}

}  // namespace cohort::detail::rpc
