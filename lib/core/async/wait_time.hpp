#pragma once

#include "core/async/progress.hpp"

namespace cohort::detail {

/// Adds to its thread's total the time from the thread's first poll of a collective to its own end.
/// So a wait for a message or a remote call is left out, and reads no clock: a rank that is late
/// for that reason is the slow one.
class WaitTimer {
 public:
  WaitTimer() noexcept;
  WaitTimer(const WaitTimer&) = delete;
  WaitTimer& operator=(const WaitTimer&) = delete;
  ~WaitTimer();

  static void note_pending_collective() noexcept;

  /// How long this thread has waited for collectives, on any group.
  static Clock::duration total() noexcept;
};

/// `wait_until`, under a `WaitTimer`.
template <class Condition>
void timed_wait_until(const Condition& condition) {
  if (condition()) return;
  // A handler may go on on another thread.
  if (current_fiber() != nullptr) return wait_until(condition);
  const WaitTimer timer;
  wait_until(condition);
}

}  // namespace cohort::detail
