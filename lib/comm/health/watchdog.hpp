#pragma once

#include <optional>
#include <string_view>

#include "comm/base/failure_detector.hpp"
#include "comm/base/operation.hpp"
#include "comm/base/settings.hpp"

namespace cohort::detail::comm {

/// Watches a collective that stands still: warns, and at the deadline gives a reason to abort.
class Watchdog {
 public:
  /// The operation has moved.
  void reset() noexcept {
    if (!since_) return;
    since_.reset();
    probing_.reset();
    warned_ = false;
  }

  std::optional<AbortReason> check(std::string_view operation, int group_size,
                                   FailureDetector& detector, const Settings& settings);

 private:
  std::optional<Clock::time_point> since_;
  LivenessProbe probe_;
  std::optional<Task> probing_;
  bool warned_ = false;
};

/// The watchdog's check for a send or a receive, whose peer is known without a probe. Its time
/// counts only while somebody waits for it, and from `stalled_since`, when anything in its group
/// last moved. If the peer of an unmatched receive that nobody waits for has left, this sets
/// `has_no_sender`, and the reason concerns that receive alone.
std::optional<AbortReason> check_message(Operation& operation, Clock::time_point stalled_since,
                                         FailureDetector& detector, const Settings& settings);

}  // namespace cohort::detail::comm
