#pragma once

#include <atomic>
#include <cassert>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include <cohort/rpc/references/reference.hpp>

#include "rpc/references/owner_lock.hpp"

namespace cohort::detail::rpc {

/// What a rank knows of a value: at first nothing, and then for good either its `ValueInfo` or why
/// it could not be made. On the owner, it holds the value too. Thread-safe.
class Value {
 public:
  /// Gets null once the value is known, or else the error that ended the wait.
  using Waiter = std::function<void(const std::exception_ptr&)>;

  bool is_known() const noexcept { return known_.load(std::memory_order_acquire); }

  /// Whether the value is known to exist: it is known, and has not failed.
  bool exists() const noexcept { return is_known() && !failure_; }

  // The first of these two to be called decides.

  void resolve(const ValueInfo& info, KeptValue kept = {},
               std::shared_ptr<OwnerLock> owner_lock = {});
  void fail(std::exception_ptr failure);

  /// Notes that the `ValueInfo` will arrive without a request.
  void expect_reply() noexcept { expected_ = true; }

  /// Calls `waiter` now or later. Returns true if the caller must ask the owner where it is.
  bool when_known(Waiter waiter);

  /// Passes `error` to the present waiters. The next one asks the owner again.
  void fail_waiters(const std::exception_ptr& error);

  /// Records what a read has found. The tensor may have come to require a gradient since its
  /// reference was made.
  void note_requires_grad(bool required) noexcept {
    if (required) requires_grad_.store(true, std::memory_order_relaxed);
  }

  /// Whether it is a tensor that this rank has known to require a gradient.
  bool requires_grad() const noexcept {
    return exists() && (info_.requires_grad || requires_grad_.load(std::memory_order_relaxed));
  }

  /// See `KeptValue`. The owner clears it if the value has since been made a parameter.
  bool has_lost_history() const noexcept { return has_lost_history_; }
  void clear_lost_history() noexcept { has_lost_history_ = false; }

  /// Frees the value, whoever still refers to it.
  void discard() noexcept;

  // These need `is_known`.

  /// Throws the failure, if there was one.
  const ValueInfo& info() const {
    assert(is_known());
    if (failure_) std::rethrow_exception(failure_);
    return info_;
  }
  const KeptValue& kept() const noexcept { return kept_; }
  const Tensor& tensor() const noexcept { return *static_cast<const Tensor*>(kept_.object.get()); }
  const std::shared_ptr<OwnerLock>& owner_lock() const noexcept { return owner_lock_; }

 private:
  void wake(std::unique_lock<std::mutex> lock, const std::exception_ptr& error);

  std::mutex mutex_;
  std::atomic<bool> known_ = false;
  std::atomic<bool> expected_ = false;
  std::atomic<bool> requires_grad_ = false;
  std::atomic<bool> has_lost_history_ = false;
  std::vector<Waiter> waiters_;
  ValueInfo info_;
  std::exception_ptr failure_;
  KeptValue kept_;
  std::shared_ptr<OwnerLock> owner_lock_;
};

}  // namespace cohort::detail::rpc
