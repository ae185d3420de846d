#pragma once

#include <cohort/comm/group.hpp>

#include "checkpoint/context.hpp"
#include "core/async/progress.hpp"

namespace cohort::detail {

/// Local work that all ranks finish together, however long it takes, and fail together.
///
/// Ranks that are done wait in a round, which those at work join now and then as they `heartbeat`.
/// So the group's timeout bounds how long one may stand still, and not how long it may work.
class CollectiveSection {
 public:
  CollectiveSection(const Group& group, const char* operation);
  CollectiveSection(const CollectiveSection&) = delete;
  CollectiveSection& operator=(const CollectiveSection&) = delete;
  ~CollectiveSection() = default;

  const Group& group() const noexcept { return group_; }

  /// For use within `run`.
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
  Clock::time_point last_round_;
  Heartbeat heartbeat_;
};

}  // namespace cohort::detail
