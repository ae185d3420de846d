#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/async/progress.hpp"
#include "rpc/worker_names.hpp"

namespace cohort::detail::rpc {

/// A rank's answer to a liveness probe.
struct RankStatus {
  /// For how long it has waited in a shutdown with nothing to do. Zero while its program runs.
  Clock::duration idle{};
  bool in_shutdown = false;  ///< Of this agent, so that it sends probes too.
  std::string
      obstacle{};  ///< What keeps it from finishing, as the rest of a sentence, if anything.
};

/// Why a shutdown cannot finish.
struct Stall {
  std::string cause;
  std::vector<int> ranks;
};

/// Tells a shutdown that waits for working ranks from one that will never end.
///
/// A rank in `shutdown` probes one other rank now and then, at first the one below it. It stays
/// with that rank while it works, and moves on downwards once it is idle. It also stays with a
/// lower rank that is in `shutdown`, so only the lowest of those goes all the way round. A stall is
/// a rank that does not answer, or a whole round of idle ranks.
///
/// Any thread may call `on_status` and `on_stall`. The rest is for the thread in `shutdown`.
class StallDetector {
 public:
  StallDetector(const WorkerNames& workers, int rank, Clock::duration warn_after)
      : workers_(workers), rank_(rank), warn_after_(warn_after), target_(below(rank)) {}

  /// A stall gets a warning after `warn_after`, and is reported after `timeout`.
  void start(Clock::time_point now, Clock::duration timeout);

  /// For the last step of a shutdown, after which no message may be in flight. All work has ended
  /// by then, so it is a stall if that step takes as long as the timeout.
  void stop_probing() noexcept;

  /// Returns the rank to send a probe to, if one is due.
  std::optional<int> advance(Clock::time_point now);

  void on_status(RankStatus status);

  /// Takes a stall that another rank has found.
  void on_stall(Stall stall);

  const std::optional<Stall>& stall() const noexcept { return stall_; }
  bool found_here() const noexcept { return found_here_; }

 private:
  int below(int rank) const noexcept { return (rank == 0 ? workers_.size() : rank) - 1; }
  void judge_status(const RankStatus& status, Clock::time_point now);
  void judge_silence();
  Stall describe_deadlock(Clock::duration idle) const;

  const WorkerNames& workers_;
  const int rank_;
  const Clock::duration warn_after_;
  Clock::duration timeout_{};
  Clock::duration interval_{};

  bool is_probing_ = true;
  int target_;
  Clock::time_point last_advance_;
  Clock::time_point next_probe_;
  std::optional<Clock::duration> silence_;  ///< Set while a probe is unanswered.
  int idle_ranks_ = 0;                      ///< How many in a row.
  std::map<int, std::string> obstacles_;    ///< Those of these ranks.
  int warned_of_rank_ = -1;
  bool warned_of_deadlock_ = false;
  std::optional<Stall> stall_;
  bool found_here_ = false;

  std::atomic<bool> has_message_ = false;
  std::mutex mutex_;
  std::optional<RankStatus> received_status_;
  std::optional<Stall> received_stall_;
};

}  // namespace cohort::detail::rpc
