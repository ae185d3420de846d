#pragma once

#include <atomic>
#include <mutex>

#include "comm/base/failure_detector.hpp"
#include "comm/p2p/pending_messages.hpp"

namespace cohort::detail::comm {

/// A group's operations from their call to their completion, and their entries in the trace.
/// Collectives run one at a time, and sends and receives side by side. Its channel's lock guards
/// it, except where a member says so.
class WorkQueue {
 public:
  /// Sets how the trace names the group: by a few digits of its id.
  void set_group_id(std::uint64_t id) noexcept { label_ = static_cast<std::uint16_t>(id); }

  void push(Operation& operation);

  /// Before the first poll of its task.
  void mark_started(Operation& operation) const noexcept;

  /// The collective that is running, or null.
  Operation* collective() const noexcept { return collectives_.front(); }
  PendingMessages& messages() noexcept { return messages_; }

  /// The running collective, or else any message, or else null.
  Operation* any_unfinished() const noexcept;

  std::int64_t collectives_issued() const noexcept { return collectives_issued_; }

  void finish_collective(std::exception_ptr error) { finish(collectives_.pop(), std::move(error)); }

  /// For a message that has left `messages`.
  void finish(Operation& operation, std::exception_ptr error);

  void fail_all(const AbortReason& reason);

  bool has_finished() const noexcept { return finished_.front() != nullptr; }

  /// Completes the finished operations, each with `lock` released.
  void complete_finished(std::unique_lock<std::mutex> lock) noexcept;

  // These need no lock. An operation is pending until its completion begins.
  bool has_pending() const noexcept { return pending_.load(std::memory_order_relaxed) > 0; }
  bool has_background() const noexcept { return background_ > 0; }

 private:
  OperationList collectives_;
  PendingMessages messages_;
  OperationList finished_;
  std::int64_t collectives_issued_ = 0;
  int label_ = 0;
  std::atomic<int> pending_ = 0;
  std::atomic<int> background_ = 0;
};

inline trace::SpanKind trace_kind_of(const Operation& operation) noexcept {
  return operation.peer ? trace::SpanKind::message : trace::SpanKind::collective;
}

/// What an operation on a broken group throws.
std::exception_ptr broken_group_error(const Operation& operation, const AbortReason& reason);

}  // namespace cohort::detail::comm
