#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "comm/health/watchdog.hpp"

namespace cohort::detail::comm {

/// Sets what this process calls when an operation is about to fail because its group has broken, or
/// when it is about to abort the job. The callback runs under `lock_mpi`, and may block.
void set_failure_callback(void (*callback)() noexcept) noexcept;

/// The caller holds `lock_mpi`.
void call_failure_callback() noexcept;

/// Decides when a group is broken, by its deadlines and by what other ranks announce. Its channel's
/// lock guards it, except where a member says so.
class HealthMonitor {
 public:
  explicit HealthMonitor(const Settings& settings) noexcept : settings_(settings) {}

  /// Returns the earlier detector. With null, no other call may follow.
  std::unique_ptr<FailureDetector> install(std::unique_ptr<FailureDetector> detector) noexcept {
    watchdog_.reset();
    return std::exchange(detector_, std::move(detector));
  }

  /// Set once the group is broken.
  const std::optional<AbortReason>& abort_reason() const noexcept { return abort_reason_; }

  /// Notes that an operation starts, and returns false if the group is broken.
  bool admit(const Operation& operation) {
    if (!abort_reason_) abort_reason_ = detector_->arrive(!operation.peer);
    return !abort_reason_;
  }

  void note_progress() noexcept { stalled_since_.reset(); }
  void note_collective_progress() noexcept { watchdog_.reset(); }

  /// Answers other ranks, and learns whether one of them has broken the group.
  void listen() {
    if (!abort_reason_) abort_reason_ = detector_->listen();
  }

  /// For how long nothing has moved, from the first time that this was asked.
  Clock::duration stalled_for();

  // These warn of a long wait, and give a reason to break the group once it has been too long.
  std::optional<AbortReason> check_collective(const Operation& collective, int ranks) {
    return watchdog_.check(collective.name, ranks, *detector_, settings_);
  }

  /// The first reason to abort. Receives that fail alone are added to `failed`, with their errors.
  using FailedReceives = std::vector<std::pair<Operation*, AbortReason>>;
  std::optional<AbortReason> check_messages(std::span<Operation* const> messages,
                                            FailedReceives& failed);

  /// While set, a second's stall breaks the group: an exception is unwinding, or MPI is ending.
  /// Calls nest, and need no lock.
  void set_abort_on_stall(bool abort) noexcept { abort_on_stall_ += abort ? 1 : -1; }
  bool aborts_on_stall() const noexcept { return abort_on_stall_ > 0; }

  /// Marks the group as broken and tells the other ranks, unless it is broken already.
  void abort(const AbortReason& reason) noexcept;

  /// The same for a failure that many ranks may find at once. `position` is this rank's index among
  /// them: see `announcement_delay`.
  void abort_unless_told(const AbortReason& reason, int position) noexcept;

  /// The first call prints the last operations, and calls the failure callback if `has_operations`.
  /// It must come before anyone sees the error, as a program may answer that with `MPI_Abort`.
  void report_failure(bool has_operations) noexcept;

  /// See `FailureDetector::depart`.
  void depart() { detector_->depart(); }

  /// For a thread that waits but may not call MPI, and so can only explain the wait.
  void warn_unless_polled_soon();
  void note_poll() noexcept { warn_of_no_polls_at_.reset(); }

 private:
  const Settings& settings_;
  std::unique_ptr<FailureDetector> detector_;
  Watchdog watchdog_;
  std::optional<AbortReason> abort_reason_;
  std::optional<Clock::time_point> stalled_since_;  ///< When any operation was last seen to move.
  std::optional<Clock::time_point> warn_of_no_polls_at_;
  Clock::time_point check_messages_at_;
  std::atomic<int> abort_on_stall_ = 0;
  bool has_reported_ = false;
};

}  // namespace cohort::detail::comm
