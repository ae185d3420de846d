#pragma once

#include <future>
#include <string>
#include <string_view>
#include <thread>

#include "core/async/progress.hpp"

namespace cohort::detail::comm {

/// A deadline for an MPI call that blocks, and so can be neither watched nor abandoned. If this
/// object still exists at the deadline, it ends the process, and the launcher then ends the job.
/// Its thread calls no MPI. `MPI_THREAD_SINGLE` allows no thread, so there it does nothing.
class BlockingCallWatchdog {
 public:
  /// For a collective `call` that all ranks are known to have reached, with the group's timeout.
  BlockingCallWatchdog(std::string_view operation, std::string_view call, Clock::duration timeout,
                       Clock::duration warn_after = Clock::duration::max());

  /// An empty message is not printed.
  BlockingCallWatchdog(Clock::duration limit, std::string message, int exit_code,
                       Clock::duration warn_after = Clock::duration::max(),
                       std::string warning = {});

  BlockingCallWatchdog(const BlockingCallWatchdog&) = delete;
  BlockingCallWatchdog& operator=(const BlockingCallWatchdog&) = delete;
  ~BlockingCallWatchdog();

 private:
  std::promise<void> cleared_;
  std::thread thread_;
};

}  // namespace cohort::detail::comm
