#pragma once

#include <cohort/comm/group.hpp>

#include "checkpoint/context.hpp"
#include "core/async/progress.hpp"

namespace cohort::detail {

/// Local work that all ranks finish together, however long it takes, and fail together.
///
/// Ranks that are done wait in a round, which those at work join now and then as they `tick`. So
/// the group's timeout bounds how long one may stand still, and not how long it may work.
class Teamwork {
 public:
  Teamwork(const Group& group, const char* operation);
  Teamwork(const Teamwork&) = delete;
  Teamwork& operator=(const Teamwork&) = delete;
  ~Teamwork() = default;

  const Group& group() const noexcept { return group_; }

  /// For use within `run`.
  const Tick& tick() const noexcept { return tick_; }

  /// Collective. An `IoError` is thrown on all ranks, and any other as a collective's would be.
  void run(const std::function<void()>& work);
  void run_on_root(const std::function<void()>& work);

 private:
  struct Standing {
    bool busy;
    int culprit;  ///< The lowest rank that has failed, or the group's size.
  };

  Standing meet(Standing own);

  Group group_;
  const char* operation_;
  Clock::duration interval_;
  Clock::time_point last_met_;
  Tick tick_;
};

}  // namespace cohort::detail
