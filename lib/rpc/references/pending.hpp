#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "core/async/progress.hpp"
#include "core/error/namespaces.hpp"

namespace cohort::detail::rpc {

/// An access that waits for a lock or for MPI.
class PendingAccess {
 public:
  virtual ~PendingAccess() = default;

  /// Tries to go on, and returns whether it has ended. Never runs the user's code.
  virtual bool step() = 0;

  /// Called once, outside all locks.
  virtual void finish(const std::exception_ptr& error) noexcept = 0;

  /// What to finish with at the deadline.
  virtual std::exception_ptr timeout_error() const = 0;

  /// Whether MPI may still write to its memory, so that it must be stepped to its end.
  virtual bool has_pending_get() const noexcept { return false; }
};

/// The accesses that polling drives. Thread-safe.
class PendingAccesses {
 public:
  void add(std::shared_ptr<PendingAccess> access, Clock::duration timeout);

  bool empty() const noexcept { return count_ == 0; }

  /// Returns whether any has ended.
  bool poll(PollMode poll_mode);

  /// Finishes all with `error`. No other thread may be polling.
  void abandon(const std::exception_ptr& error);

 private:
  struct Entry {
    std::shared_ptr<PendingAccess> access;
    Clock::time_point deadline;
    bool finished = false;
  };

  std::vector<Entry> take_all();

  std::mutex mutex_;
  std::vector<Entry> entries_;
  std::atomic<std::size_t> count_ = 0;  ///< Includes those that a thread has taken out to step.
};

}  // namespace cohort::detail::rpc
