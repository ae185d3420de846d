#include "core/async/clock.hpp"

#include <algorithm>
#include <ctime>
#include <mutex>
#include <utility>

namespace cohort::detail::inline core {
namespace {

/// The CPU time that `clock` has counted since `last`, which it updates.
Clock::duration cpu_time_since(Clock::duration& last, clockid_t clock) noexcept {
  timespec time{};
  clock_gettime(clock, &time);
  const Clock::duration now =
      std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  return now - std::exchange(last, now);
}

}  // namespace

constinit std::atomic<Clock::duration> Clock::checked_at{duration::zero()};
constinit std::atomic<Clock::duration> Clock::suspended_for{duration::zero()};

Clock::time_point Clock::check_for_gap() noexcept {
  static constinit std::mutex mutex;
  static constinit duration process_time{};
  thread_local duration thread_time{};
  const std::lock_guard lock(mutex);
  const duration steady = std::chrono::steady_clock::now().time_since_epoch();
  // The process's time alone would count each of its threads, and the thread's earlier gaps too.
  const duration computed = std::min(cpu_time_since(process_time, CLOCK_PROCESS_CPUTIME_ID),
                                     cpu_time_since(thread_time, CLOCK_THREAD_CPUTIME_ID));
  const duration checked = checked_at;
  const duration excess = steady - checked - computed - longest_gap;
  if (checked != duration::zero() && excess > duration::zero()) {
    suspended_for = suspended_for.load() + excess;
  }
  checked_at = steady;
  return time_point(steady - suspended_for.load());
}

}  // namespace cohort::detail::inline core
