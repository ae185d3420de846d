// Waiting for a value, and using it on its owner.

#include <algorithm>

#include "comm/internal.hpp"
#include "core/async/stateful_context.hpp"
#include "core/error/report.hpp"
#include "gpu/gpu.hpp"
#include "rpc/references/access.hpp"
#include "rpc/references/calls.hpp"
#include "rpc/references/references.hpp"
#include "rpc/references/user_reference.hpp"

namespace cohort::detail::rpc {
namespace {

class HeldLock {
 public:
  explicit HeldLock(const Value& value)
      : object_(value.kept().object), owner_lock_(value.owner_lock()) {}
  HeldLock(const HeldLock&) = delete;
  HeldLock& operator=(const HeldLock&) = delete;

  // Writes on a GPU may still be queued. The default stream now waits for them, and the lock's next
  // holder waits for the default stream.
  ~HeldLock() {
    try {
      gpu::order(cuda::current_stream(), {});
    } catch (const DeviceError& error) {
      warn(error.what());
    }
  }

 private:
  std::shared_ptr<void> object_;
  std::shared_ptr<OwnerLock> owner_lock_;
  Unlock<OwnerLock> unlock_{*owner_lock_};
};

class Locking final : public PendingAccess {
 public:
  Locking(const char* operation, const Reference& reference, const LockAttempt& attempt)
      : operation_(operation),
        user_reference_(reference.user_reference(operation)),
        attempt_(attempt) {}

  bool step() override {
    if (!user_reference_->value().owner_lock()->try_lock(attempt_)) return false;
    promise->value = std::make_shared<HeldLock>(user_reference_->value());
    return true;
  }

  void finish(const std::exception_ptr& error) noexcept override { promise->finish(error); }

  std::exception_ptr timeout_error() const override {
    return lock_timeout(operation_, *user_reference_);
  }

  std::shared_ptr<ValueState<std::shared_ptr<void>>> promise =
      std::make_shared<ValueState<std::shared_ptr<void>>>();

 private:
  const char* operation_;
  std::shared_ptr<UserReference> user_reference_;
  LockAttempt attempt_;
};

}  // namespace

// Not on a fiber: a handler gives way to others only where it waits.
void poll_periodically() {
  thread_local unsigned calls = 0;
  if (++calls % 128 == 0 && current_fiber() == nullptr) poll_all(PollMode::thorough);
}

References& enter(const char* operation, const Reference& reference) {
  const UserReference& user_reference = *reference.user_reference(operation);
  References& references = References::of(user_reference, operation);
  if (!comm::may_call_mpi()) comm::require_mpi(operation);
  // Required even where the window needs no started agent, or a program could work on one host and
  // fail on several.
  if (!user_reference.is_owner() || !user_reference.value().is_known())
    references.require_started(operation);
  poll_periodically();
  return references;
}

void when_known(const Reference& reference, Value::Waiter waiter) {
  Value& value = reference.user_reference("to_here")->value();
  if (!value.when_known(std::move(waiter))) return;
  try {
    call_to_locate(reference);
  } catch (...) {
    value.fail_waiters(std::current_exception());
  }
}

std::shared_ptr<void> lock_value(const char* operation, const Reference& reference) {
  const UserReference& user_reference = *reference.user_reference(operation);
  Future<std::shared_ptr<void>> lock;
  {
    const References::Use use(user_reference, operation);
    LockAttempt attempt;
    if (user_reference.value().owner_lock()->try_lock(attempt))
      return std::make_shared<HeldLock>(user_reference.value());
    const auto locking = std::make_shared<Locking>(operation, reference, attempt);
    lock = Future<std::shared_ptr<void>>(locking->promise);
    user_reference.references()->drive(locking);
  }
  // Moved out, since the thread that finishes the future may keep the future's state, and so the
  // lock, for a while.
  return std::move(lock.get());
}

}  // namespace cohort::detail::rpc

namespace cohort::detail {

using namespace rpc;

const ValueInfo& Reference::info(const char* operation) const {
  References::of(*user_reference(operation), operation);
  if (!user_reference_->value().is_known()) {
    enter(operation, *this);
    const auto arrival = std::make_shared<ValueState<void>>();
    when_known(*this, [arrival](const std::exception_ptr& error) { arrival->finish(error); });
    Future<void>(arrival).wait();
  }
  return user_reference_->value().info();
}

const ValueInfo& Reference::tensor_info(const char* operation) const {
  info(operation);
  return require_tensor(operation, *user_reference_);
}

void* Reference::local_object(const char* operation) const {
  const References& references = References::of(*user_reference(operation), operation);
  if (!user_reference_->is_owner()) {
    fail<StateError>(
        "{}: rank {} owns the value, not rank {}. Copy it with to_here, or call a function on its "
        "owner",
        operation, user_reference_->owner(), references.rank());
  }
  info(operation);
  return user_reference_->value().kept().object.get();
}

void* Reference::local_operand(const char* operation) const {
  void* const object = local_object(operation);
  if (!user_reference_->value().has_lost_history()) return object;
  if (is_recording_in_a_context()) {
    user_reference_->references()->require_history(operation, user_reference_->value());
  } else if (Fiber* const fiber = current_fiber(); fiber != nullptr && !current_context()) {
    fiber->has_untracked_result = true;
  }
  return object;
}

rpc::WriteLock lock_references(std::span<const Reference> references) {
  constexpr const char* operation = "write";
  std::vector<std::pair<OwnerLock*, const Reference*>> order;
  std::vector<std::shared_ptr<void>> held;
  order.reserve(references.size());
  held.reserve(references.size());
  for (const Reference& reference : references) {
    enter(operation, reference);
    reference.local_object(operation);
    const Value& value = reference.user_reference(operation)->value();
    order.emplace_back(value.owner_lock().get(), &reference);
  }
  std::ranges::sort(order);
  const OwnerLock* previous = nullptr;
  for (const auto& [owner_lock, reference] : order) {
    if (std::exchange(previous, owner_lock) == owner_lock) continue;
    held.push_back(lock_value(operation, *reference));
    owner_lock->begin_write();
  }
  gpu::order({}, cuda::current_stream());
  return rpc::WriteLock(std::move(held));
}

}  // namespace cohort::detail
