#pragma once

#include <future>
#include <string>
#include <string_view>
#include <thread>

#include "core/async/progress.hpp"

namespace cohort::detail {

/// A deadline for an MPI call that blocks, and so can be neither watched nor abandoned. If this
/// outlives its time, it ends the process, and the launcher the job. Its thread calls no MPI.
/// `MPI_THREAD_SINGLE` allows no thread, so there it does nothing.
class Tripwire {
 public:
  /// For a collective `call` that all ranks are known to have reached, with the group's timeout.
  Tripwire(std::string_view operation, std::string_view call, Clock::duration timeout);

  /// An empty message is not printed.
  Tripwire(Clock::duration limit, std::string message, int exit_code);

  Tripwire(const Tripwire&) = delete;
  Tripwire& operator=(const Tripwire&) = delete;
  ~Tripwire();

 private:
  std::promise<void> cleared_;
  std::thread thread_;
};

}  // namespace cohort::detail
