#pragma once

#include <optional>
#include <string_view>

#include "comm/base/failure_detector.hpp"
#include "comm/base/operation.hpp"
#include "comm/base/settings.hpp"

namespace cohort::detail {

/// Watches an operation that stands still: warns, and at the deadline gives the verdict.
class Watchdog {
 public:
  /// The operation has moved.
  void reset() noexcept {
    if (!since_) return;
    since_.reset();
    calling_.reset();
    warned_ = false;
  }

  std::optional<Verdict> check(std::string_view operation, int group_size, Attendance& attendance,
                               const Settings& settings);

 private:
  std::optional<Clock::time_point> since_;
  RollCall roll_;
  std::optional<Task> calling_;
  bool warned_ = false;
};

/// The same for a send or a receive, which knows whom it waits for.
std::optional<Verdict> check_peer(std::string_view operation, Peer& peer, Attendance& attendance,
                                  const Settings& settings);

}  // namespace cohort::detail
