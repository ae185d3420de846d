#pragma once

#include <csignal>
#include <memory>
#include <optional>
#include <vector>

#include <cohort/comm/group.hpp>

namespace cohort {

struct StopRequestOptions {
  /// The signals that raise the request, such as `SIGUSR1` and `SIGTERM`. No other is touched.
  std::vector<int> signals{};
  /// Whether a handler that the program already has for one of them is still called.
  bool chain = true;
};

/// Why the ranks stop. It is the same on all of them.
struct StopCause {
  int rank = 0;    ///< The lowest rank in the group whose request is raised.
  int signal = 0;  ///< What raised it there, or 0 for `StopRequest::raise`.
};

/// A request to stop, which may reach any rank at any time, and which all ranks see at one step:
///
///     StopRequest stop({.signals = {SIGUSR1, SIGTERM}});
///     for (...) {
///       ...
///       if (stop.agree(world)) { /* save */ return StopRequest::exit_code; }
///     }
///
/// Several may live at once, also for one signal. A forked child does not catch its signals. See
/// docs/slurm.md.
class StopRequest {
 public:
  /// For a program that stopped early and wants to be run again: `EX_TEMPFAIL`.
  static constexpr int exit_code = 75;

  /// Local, and needs no MPI: make it first in `main`, since until then the signals end the
  /// process. Installs a handler for each, and unblocks it on this thread. Throws `ArgumentError`
  /// for a signal that cannot be caught, or that stands for a fault.
  explicit StopRequest(const StopRequestOptions& options = {});
  StopRequest(const StopRequest&) = delete;
  StopRequest& operator=(const StopRequest&) = delete;

  /// Local. The last `StopRequest` for a signal restores the earlier handler, unless the program
  /// has since installed another.
  ~StopRequest();

  /// Raises the request on this rank. Safe on any thread, and in a signal handler.
  void raise() noexcept;

  /// Whether it is raised on this rank; safe likewise. Ranks differ in this, so only `agree` may
  /// decide whether to leave a loop of collectives.
  bool is_raised() const noexcept;

  /// Clears the request on this rank, for a program that saves on request and goes on.
  void reset() noexcept;

  /// Collective and blocking, at the cost of a barrier; it does not wait for a GPU. Returns the
  /// cause on every rank if the request is raised on any, and otherwise nothing on every rank.
  [[nodiscard]] std::optional<StopCause> agree(const Group& group) const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace cohort
