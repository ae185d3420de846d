#include "core/async/wait_time.hpp"

namespace cohort::detail {
namespace {

thread_local std::uint64_t polls_of_collectives = 0;
thread_local Clock::duration time_in_collectives{};

}  // namespace

WaitTimer::WaitTimer() noexcept
    : total_before_(time_in_collectives), polls_before_(polls_of_collectives) {}

// Assigns, so that a wait within this one is not counted twice.
WaitTimer::~WaitTimer() {
  if (polls_of_collectives != polls_before_)
    time_in_collectives = total_before_ + (Clock::now() - start_);
}

void WaitTimer::note_pending_collective() noexcept { ++polls_of_collectives; }

Clock::duration WaitTimer::total() noexcept { return time_in_collectives; }

}  // namespace cohort::detail
