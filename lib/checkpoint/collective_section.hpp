#pragma once

#include <cohort/comm/group.hpp>

#include "checkpoint/context.hpp"
#include "core/async/progress.hpp"

namespace cohort::detail::checkpoint {

/// Runs local work on every rank, however long it takes, and makes all ranks fail if one does.
///
/// Ranks that have finished wait in an all-reduce, which working ranks join periodically from
/// `heartbeat`. So the group's timeout limits the time between heartbeats, not the whole work.
class CollectiveSection {
 public:
  CollectiveSection(const Group& group, const char* operation);
  CollectiveSection(const CollectiveSection&) = delete;
  CollectiveSection& operator=(const CollectiveSection&) = delete;
  ~CollectiveSection() = default;

  const Group& group() const noexcept { return group_; }

  /// The work that is given to `run` calls this between its steps.
  const Heartbeat& heartbeat() const noexcept { return heartbeat_; }

  /// Collective. An `IoError` is thrown on all ranks, and any other as a collective's would be.
  void run(const std::function<void()>& work);
  void run_on_root(const std::function<void()>& work);

 private:
  struct RoundStatus {
    bool busy;
    int failed_rank;  ///< The lowest rank that has failed, or the group's size.
  };

  RoundStatus exchange_status(RoundStatus own);

  Group group_;
  const char* operation_;
  Clock::duration interval_;
  std::chrono::steady_clock::time_point last_round_;
  Heartbeat heartbeat_;
};

}  // namespace cohort::detail::checkpoint
