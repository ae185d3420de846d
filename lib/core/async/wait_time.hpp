#pragma once

#include <cstdint>

#include "core/async/progress.hpp"

namespace cohort::detail {

/// Adds its lifetime to its thread's total, if the thread polls a collective meanwhile. A wait for
/// a message or a remote call is left out: a rank that is late for that reason is the slow one.
class WaitTimer {
 public:
  WaitTimer() noexcept;
  WaitTimer(const WaitTimer&) = delete;
  WaitTimer& operator=(const WaitTimer&) = delete;
  ~WaitTimer();

  static void note_pending_collective() noexcept;

  /// How long this thread has waited for collectives, on any group.
  static Clock::duration total() noexcept;

 private:
  Clock::time_point start_ = Clock::now();
  Clock::duration total_before_;
  std::uint64_t polls_before_;
};

/// `wait_until`, under a `WaitTimer`. Reads no clock if there is nothing to wait for.
template <class Condition>
void timed_wait_until(const Condition& condition) {
  if (condition()) return;
  // A handler may go on on another thread.
  if (current_fiber() != nullptr) return wait_until(condition);
  const WaitTimer timer;
  wait_until(condition);
}

}  // namespace cohort::detail
