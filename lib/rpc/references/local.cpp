// Waiting for a value, and using it on its owner.

#include <algorithm>

#include "comm/transport/mpi/process.hpp"
#include "core/async/stateful_context.hpp"
#include "core/error/report.hpp"
#include "gpu/gpu.hpp"
#include "rpc/references/access.hpp"
#include "rpc/references/calls.hpp"
#include "rpc/references/holding.hpp"
#include "rpc/references/references.hpp"

namespace cohort::detail {
namespace {

class HeldLock {
 public:
  explicit HeldLock(const Value& value) : object_(value.kept().object), cell_(value.cell()) {}
  HeldLock(const HeldLock&) = delete;
  HeldLock& operator=(const HeldLock&) = delete;

  // Writes on a GPU may be only queued. The next holder starts behind the default stream.
  ~HeldLock() {
    try {
      gpu::order(cuda::current_stream(), {});
    } catch (const DeviceError& error) {
      warn(error.what());
    }
  }

 private:
  std::shared_ptr<void> object_;
  std::shared_ptr<Cell> cell_;
  Unlock<Cell> unlock_{*cell_};
};

class Locking final : public PendingAccess {
 public:
  Locking(const char* operation, const Reference& reference, const LockAttempt& attempt)
      : operation_(operation), holding_(reference.holding(operation)), attempt_(attempt) {}

  bool step() override {
    if (!holding_->value().cell()->try_lock(attempt_)) return false;
    promise->value = std::make_shared<HeldLock>(holding_->value());
    return true;
  }

  void finish(const std::exception_ptr& error) noexcept override { promise->finish(error); }

  std::exception_ptr lateness() const override { return lock_timeout(operation_, *holding_); }

  std::shared_ptr<ValueState<std::shared_ptr<void>>> promise =
      std::make_shared<ValueState<std::shared_ptr<void>>>();

 private:
  const char* operation_;
  std::shared_ptr<Holding> holding_;
  LockAttempt attempt_;
};

}  // namespace

// Not on a fiber: a handler gives way to others only where it waits.
void serve_now_and_then() {
  thread_local unsigned calls = 0;
  if (++calls % 128 == 0 && current_fiber() == nullptr) poll_all(Effort::thorough);
}

References& enter(const char* operation, const Reference& reference) {
  const Holding& holding = *reference.holding(operation);
  References& references = References::of(holding, operation);
  if (!may_call_mpi()) require_mpi(operation);
  // Even where a window would do, so that a program does not work on one host alone.
  if (!holding.is_owner() || !holding.value().is_known()) references.require_started(operation);
  serve_now_and_then();
  return references;
}

void when_known(const Reference& reference, Value::Waiter waiter) {
  Value& value = reference.holding("to_here")->value();
  if (!value.when_known(std::move(waiter))) return;
  try {
    call_to_locate(reference);
  } catch (...) {
    value.disappoint(std::current_exception());
  }
}

const ValueInfo& Reference::placement(const char* operation) const {
  References::of(*holding(operation), operation);
  if (!holding_->value().is_known()) {
    enter(operation, *this);
    const auto arrival = std::make_shared<ValueState<void>>();
    when_known(*this, [arrival](const std::exception_ptr& error) { arrival->finish(error); });
    Future<void>(arrival).wait();
  }
  return holding_->value().placement();
}

const ValueInfo& Reference::tensor_placement(const char* operation) const {
  placement(operation);
  return require_tensor(operation, *holding_);
}

void* Reference::local_object(const char* operation) const {
  const References& references = References::of(*holding(operation), operation);
  if (!holding_->is_owner()) {
    fail<StateError>(
        "{}: rank {} owns the value, not rank {}. Copy it with to_here, or call a function on its "
        "owner",
        operation, holding_->owner(), references.rank());
  }
  placement(operation);
  return holding_->value().kept().object.get();
}

void* Reference::local_operand(const char* operation) const {
  void* const object = local_object(operation);
  if (!holding_->value().has_lost_history()) return object;
  if (is_recording_in_a_context()) {
    holding_->references()->require_history(operation, holding_->value());
  } else if (Fiber* const fiber = current_fiber(); fiber != nullptr && !current_context()) {
    fiber->has_untracked_result = true;
  }
  return object;
}

std::shared_ptr<void> lock_value(const char* operation, const Reference& reference) {
  const Holding& holding = *reference.holding(operation);
  Future<std::shared_ptr<void>> lock;
  {
    const References::Use use(holding, operation);
    LockAttempt attempt;
    if (holding.value().cell()->try_lock(attempt))
      return std::make_shared<HeldLock>(holding.value());
    const auto locking = std::make_shared<Locking>(operation, reference, attempt);
    lock = Future<std::shared_ptr<void>>(locking->promise);
    holding.references()->drive(locking);
  }
  // Moved out, as the thread that finishes the future may hold on to that for a while.
  return std::move(lock.get());
}

rpc::WriteLock lock_references(std::span<const Reference> references) {
  constexpr const char* operation = "write";
  std::vector<std::pair<Cell*, const Reference*>> order;
  std::vector<std::shared_ptr<void>> held;
  order.reserve(references.size());
  held.reserve(references.size());
  for (const Reference& reference : references) {
    enter(operation, reference);
    reference.local_object(operation);
    const Value& value = reference.holding(operation)->value();
    order.emplace_back(value.cell().get(), &reference);
  }
  std::ranges::sort(order);
  const Cell* previous = nullptr;
  for (const auto& [cell, reference] : order) {
    if (std::exchange(previous, cell) == cell) continue;
    held.push_back(lock_value(operation, *reference));
    cell->begin_write();
  }
  gpu::order({}, cuda::current_stream());
  return rpc::WriteLock(std::move(held));
}

}  // namespace cohort::detail
