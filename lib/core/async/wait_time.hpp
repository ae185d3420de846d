#pragma once

#include "core/async/progress.hpp"

namespace cohort::detail::inline core {

/// Times a wait, from its first poll of a collective until the timer is destroyed, and adds that to
/// the thread's total. A wait for a message or a remote call alone is left out and reads no clock,
/// since a rank that is late for that reason is itself the slow rank.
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

}  // namespace cohort::detail::inline core
