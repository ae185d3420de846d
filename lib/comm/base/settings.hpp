#pragma once

#include <atomic>
#include <exception>
#include <memory>

#include <cohort/comm/runtime.hpp>

#include "core/async/progress.hpp"

namespace cohort::detail {

/// What all groups of one runtime share.
struct Settings {
  /// The program's options with the environment's on top.
  RuntimeOptions options;
  /// Set if those were invalid, in which case `options` are the defaults. Start-up goes on far
  /// enough to tell the other ranks.
  std::exception_ptr error;
  std::atomic<bool> any_group_broken = false;

  Clock::duration timeout() const noexcept;
  Clock::duration warn_after() const noexcept;
};

std::shared_ptr<Settings> resolve_settings(const RuntimeOptions& options);

}  // namespace cohort::detail
