#pragma once

#include <atomic>
#include <cassert>
#include <exception>
#include <optional>

#include "core/async/progress.hpp"
#include "core/async/task.hpp"
#include "core/trace/trace.hpp"

namespace cohort::detail::comm {

/// The other end of a send or a receive.
struct Peer {
  int rank;  ///< May be `any_source`.
  int tag;
};

/// What a send or a receive has beyond a collective.
struct MessageState {
  /// Counts a thread or fiber that starts or stops waiting for it. Needs no lock.
  void add_waiter(int count) noexcept {
    if (count > 0) has_new_waiter.store(true, std::memory_order_relaxed);
    waiters.fetch_add(count, std::memory_order_release);
  }

  std::atomic<int> waiters = 0;
  std::atomic<bool> has_new_waiter = false;

  // These belong to `HealthMonitor`.
  bool warned = false;
  bool has_no_sender = false;  ///< Whether it is an unmatched receive whose peer has departed.
  std::optional<Clock::time_point> pending_since;
  std::optional<Clock::time_point> awaited_since;
  std::optional<Clock::time_point> peer_left_at;

  // These belong to `PendingMessages`.
  bool asleep = false;
  bool cancellable = false;  ///< Whether it is a receive that sleeps until a message matches.
  std::size_t index = 0;
};

/// A task in a channel: a collective, which runs after those before it, or a send or receive, which
/// starts at once.
class Operation {
 public:
  Operation(const char* operation_name, Task body) noexcept
      : name(operation_name), task(std::move(body)) {}
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;

  /// Called once, with no lock held. The channel does not touch the operation afterwards.
  virtual void complete() noexcept = 0;

  const char* name;
  Task task;
  std::exception_ptr error;
  std::optional<Peer> peer;  ///< Set for a send or a receive, as `message` is used only by those.
  MessageState message;
  Operation* next = nullptr;
  trace::Span span;
  std::uint64_t history_index = 0;  ///< For `trace::group_history`.
  std::int64_t sequence = 0;        ///< A collective's place in its group, from 1.
  bool blocking = false;            ///< Its span then ends on the caller's stack.
  bool started = false;
  bool background = false;  ///< Whether the progress thread should serve it.

 protected:
  ~Operation() = default;
};

/// A first-in, first-out list that owns nothing, so that queueing never allocates.
class OperationList {
 public:
  Operation* front() const noexcept { return front_; }

  void push(Operation& operation) noexcept {
    operation.next = nullptr;
    (front_ == nullptr ? front_ : back_->next) = &operation;
    back_ = &operation;
  }

  Operation& pop() noexcept {
    assert(front_ != nullptr);
    return *std::exchange(front_, front_->next);
  }

 private:
  Operation* front_ = nullptr;
  Operation* back_ = nullptr;
};

}  // namespace cohort::detail::comm
