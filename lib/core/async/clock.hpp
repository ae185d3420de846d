#pragma once

#include <atomic>
#include <chrono>

namespace cohort::detail::inline core {

/// The clock of all deadlines. It is the steady clock, less the time for which this process was
/// suspended, so its readings mean nothing to another process.
///
/// A suspension shows as a gap between two readings, on any threads, in which the reader used no
/// CPU time. Waits and Cohort's threads read it often enough to leave no other gaps. Without those,
/// a program that sleeps looks suspended too, so use the steady clock to time the program's own
/// code, or to be punctual for another rank.
class Clock {
 public:
  using duration = std::chrono::steady_clock::duration;
  using rep = duration::rep;
  using period = duration::period;
  using time_point = std::chrono::time_point<Clock>;
  static constexpr bool is_steady = false;

  /// A gap counts for this long, plus the CPU time used in it.
  static constexpr std::chrono::milliseconds longest_gap{500};

  static time_point now() noexcept {
    // In this order, so that a suspension between two of the reads is noticed.
    const duration checked = checked_at.load(std::memory_order_acquire);
    const duration offset = suspended_for.load(std::memory_order_relaxed);
    const duration steady = std::chrono::steady_clock::now().time_since_epoch();
    return steady - checked < longest_gap / 8 ? time_point(steady - offset) : check_for_gap();
  }

 private:
  static time_point check_for_gap() noexcept;

  static std::atomic<duration> checked_at;  ///< On the steady clock.
  static std::atomic<duration> suspended_for;
};

}  // namespace cohort::detail::inline core
