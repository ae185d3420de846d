#include "core/async/wait_time.hpp"

#include <optional>

namespace cohort::detail::inline core {
namespace {

thread_local int running_timers = 0;  ///< Only the outermost counts, so that none counts twice.
thread_local std::optional<Clock::time_point> first_collective_poll;
thread_local Clock::duration time_in_collectives{};

}  // namespace

WaitTimer::WaitTimer() noexcept { ++running_timers; }

WaitTimer::~WaitTimer() {
  if (--running_timers > 0 || !first_collective_poll) return;
  time_in_collectives += Clock::now() - *first_collective_poll;
  first_collective_poll.reset();
}

void WaitTimer::note_pending_collective() noexcept {
  if (running_timers > 0 && !first_collective_poll) first_collective_poll = Clock::now();
}

Clock::duration WaitTimer::total() noexcept { return time_in_collectives; }

}  // namespace cohort::detail::inline core
