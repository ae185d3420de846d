#pragma once

#include <cassert>
#include <utility>
#include <vector>

#include "comm/base/operation.hpp"

namespace cohort::detail::comm {

/// A channel's sends and receives. Those that wait for a message, or for others to leave, sleep
/// until they are woken, so that a poll costs the same however many there are.
class PendingMessages {
 public:
  bool empty() const noexcept { return all_.empty(); }

  /// In no particular order.
  const std::vector<Operation*>& all() const noexcept { return all_; }

  void add(Operation& operation) {
    operation.message.index = all_.size();
    all_.push_back(&operation);
    awake_.push(operation);
  }

  /// Calls `step` once on each operation that is awake, the earliest first, and then `retire` if
  /// that returns true. After an exception, only `take_all` may follow.
  template <class Step, class Retire>
  void advance(Step step, Retire retire) {
    OperationList still_awake;
    while (awake_.front() != nullptr) {
      Operation& operation = *(running_ = &awake_.pop());
      if (step(operation)) {
        remove(operation);
        retire(operation);
      } else if (!operation.message.asleep) {
        still_awake.push(operation);
      }
    }
    awake_ = still_awake;
  }

  /// Call it within a step. The running operation gets no more steps until it is passed to `wake`,
  /// so its task must now suspend.
  Operation& put_to_sleep() noexcept {
    assert(running_ != nullptr && !running_->message.asleep);
    running_->message.asleep = true;
    return *running_;
  }

  /// Not for the operation whose step is running.
  void wake(Operation& operation) noexcept {
    operation.message.cancellable = false;
    if (std::exchange(operation.message.asleep, false)) awake_.push(operation);
  }

  /// Removes the operation if it can be cancelled, and returns whether it could.
  bool cancel(Operation& operation) noexcept {
    if (!std::exchange(operation.message.cancellable, false)) return false;
    assert(operation.message.asleep);
    remove(operation);
    return true;
  }

  std::vector<Operation*> take_all() noexcept {
    awake_ = {};
    for (Operation* const operation : all_) {
      operation->message.asleep = false;
      operation->message.cancellable = false;
    }
    return std::exchange(all_, {});
  }

 private:
  void remove(const Operation& operation) noexcept {
    const std::size_t index = operation.message.index;
    assert(all_[index] == &operation);
    all_[index] = all_.back();
    all_[index]->message.index = index;
    all_.pop_back();
  }

  std::vector<Operation*> all_;
  OperationList awake_;
  Operation* running_ = nullptr;
};

}  // namespace cohort::detail::comm
