#pragma once

#include <exception>
#include <optional>

#include "core/async/progress.hpp"
#include "core/async/task.hpp"
#include "core/trace/trace.hpp"

namespace cohort::detail {

/// The other end of a point-to-point operation.
struct Peer {
  int rank;  ///< May be `any_source`.
  int tag;
  std::optional<Clock::time_point> stalled_since{};
  std::optional<Clock::time_point> seen_leaving{};
  bool warned = false;
  bool asleep = false;  ///< This and the next belong to `PendingMessages`.
  std::size_t place = 0;
};

/// A task in a channel: a collective, which waits its turn, or a send or receive, which does not.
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
  std::optional<Peer> peer;
  Operation* next = nullptr;
  trace::Span span;
  std::uint64_t ticket = 0;   ///< For `trace::group_history`.
  std::int64_t sequence = 0;  ///< A collective's place in its group, from 1.
  bool blocking = false;      ///< Its span then ends on the caller's stack.
  bool started = false;
  bool background = false;  ///< Whether the progress thread should serve it.

 protected:
  ~Operation() = default;
};

/// A first-in, first-out list that owns nothing, so that queueing never allocates.
class OperationQueue {
 public:
  Operation* front() const noexcept { return front_; }

  void push(Operation& operation) noexcept {
    operation.next = nullptr;
    (front_ == nullptr ? front_ : back_->next) = &operation;
    back_ = &operation;
  }

  Operation& pop() noexcept { return *std::exchange(front_, front_->next); }

 private:
  Operation* front_ = nullptr;
  Operation* back_ = nullptr;
};

}  // namespace cohort::detail
