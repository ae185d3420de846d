#pragma once

#include <atomic>
#include <exception>
#include <memory>

#include <cohort/comm/runtime.hpp>

#include "core/async/progress.hpp"

namespace cohort::detail::comm {

/// A runtime's settings. Each of its groups has a copy, which may differ in the timeout.
struct Settings {
  /// The program's options with the environment's on top.
  RuntimeOptions options;
  /// Set if those were invalid, in which case `options` are the defaults. Start-up goes on far
  /// enough to tell the other ranks.
  std::exception_ptr error;
  std::shared_ptr<std::atomic<bool>> any_group_broken = std::make_shared<std::atomic<bool>>();
  /// Takes the place of the options' timeout, if it is positive.
  std::atomic<Duration> group_timeout{};

  std::shared_ptr<Settings> copy() const;

  Clock::duration timeout() const noexcept;
  Clock::duration warn_after() const noexcept;
};

std::shared_ptr<Settings> resolve_settings(const RuntimeOptions& options);

}  // namespace cohort::detail::comm
