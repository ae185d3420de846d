#pragma once

#include <utility>
#include <vector>

#include "comm/base/operation.hpp"

namespace cohort::detail {

/// A channel's sends and receives. Those that wait for a letter, or for their turn, sleep until
/// they are woken, so that a poll costs the same however many there are.
class PendingMessages {
 public:
  bool empty() const noexcept { return all_.empty(); }

  /// In no particular order.
  const std::vector<Operation*>& all() const noexcept { return all_; }

  void add(Operation& operation) {
    operation.peer->place = all_.size();
    all_.push_back(&operation);
    awake_.push(operation);
  }

  /// Calls `step` once on each operation that is awake, the earliest first, and then `retire` if
  /// that returns true. After an exception, only `take_all` may follow.
  template <class Step, class Retire>
  void advance(Step step, Retire retire) {
    OperationQueue still_awake;
    while (awake_.front() != nullptr) {
      Operation& operation = *(running_ = &awake_.pop());
      if (step(operation)) {
        remove(operation);
        retire(operation);
      } else if (!operation.peer->asleep) {
        still_awake.push(operation);
      }
    }
    awake_ = still_awake;
  }

  /// Within a step: its operation will get no more until it is passed to `wake`, so its task must
  /// now suspend.
  Operation& put_to_sleep() noexcept {
    running_->peer->asleep = true;
    return *running_;
  }

  /// Not for the operation whose step is running.
  void wake(Operation& operation) noexcept {
    if (std::exchange(operation.peer->asleep, false)) awake_.push(operation);
  }

  std::vector<Operation*> take_all() noexcept {
    awake_ = {};
    for (Operation* const operation : all_) operation->peer->asleep = false;
    return std::exchange(all_, {});
  }

 private:
  void remove(const Operation& operation) noexcept {
    const std::size_t place = operation.peer->place;
    all_[place] = all_.back();
    all_[place]->peer->place = place;
    all_.pop_back();
  }

  std::vector<Operation*> all_;
  OperationQueue awake_;
  Operation* running_ = nullptr;
};

}  // namespace cohort::detail
