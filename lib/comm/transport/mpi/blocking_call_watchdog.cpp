#include "comm/transport/mpi/blocking_call_watchdog.hpp"

#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "comm/base/wording.hpp"
#include "core/error/report.hpp"
#include "core/os/quiet_thread.hpp"
#include "core/trace/history.hpp"

namespace cohort::detail::comm {
namespace {

using namespace std::chrono_literals;

/// Progress inside MPI cannot be seen, so a short timeout would end jobs that are only busy.
Clock::duration limit_for(Clock::duration timeout) {
  return std::clamp<Clock::duration>(timeout, 5s, std::chrono::years(1));
}

}  // namespace

BlockingCallWatchdog::BlockingCallWatchdog(std::string_view operation, std::string_view call,
                                           Clock::duration timeout, Clock::duration warn_after)
    : BlockingCallWatchdog(
          limit_for(timeout),
          fmt::format("{}: timed out after {} inside {}, which cannot be abandoned, so the "
                      "job ends. A rank or the network has stopped since all ranks arrived; "
                      "if they are only slow, raise the timeout (COHORT_TIMEOUT)",
                      operation, in_words(limit_for(timeout)), call),
          EXIT_FAILURE, warn_after,
          fmt::format("{} has been waiting {} inside {}", operation, in_words(warn_after), call)) {}

BlockingCallWatchdog::BlockingCallWatchdog(Clock::duration limit, std::string message,
                                           int exit_code, Clock::duration warn_after,
                                           std::string warning) {
  int level = MPI_THREAD_SINGLE;
  if (MPI_Query_thread(&level) != MPI_SUCCESS || level == MPI_THREAD_SINGLE) return;
  thread_ = start_quiet_thread([cleared = cleared_.get_future().share(), limit,
                                message = std::move(message), exit_code, warn_after,
                                warning = std::move(warning)] {
    // In steps, so that time in which the whole job was suspended does not count.
    constexpr auto step = 250ms;
    for (Clock::duration waited = 0s; waited < limit; waited += step) {
      if (waited >= warn_after && waited - step < warn_after) warn(warning);
      if (cleared.wait_for(step) == std::future_status::ready) return;
    }
    if (!message.empty()) {
      report(message);
      trace::print_history();
      std::fflush(nullptr);
    }
    std::_Exit(exit_code);
  });
}

BlockingCallWatchdog::~BlockingCallWatchdog() {
  cleared_.set_value();
  if (thread_.joinable()) thread_.join();
}

}  // namespace cohort::detail::comm
