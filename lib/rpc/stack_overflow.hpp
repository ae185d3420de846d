#pragma once

#include "core/error/namespaces.hpp"

namespace cohort::detail::rpc {

/// While any of these lives, a handler for SIGSEGV explains an overflow of a fiber's stack before
/// the process ends. Every other fault goes to the action that it replaces, which the last of them
/// restores.
class OverflowReporter {
 public:
  OverflowReporter() noexcept;
  OverflowReporter(const OverflowReporter&) = delete;
  OverflowReporter& operator=(const OverflowReporter&) = delete;
  ~OverflowReporter();

  /// Lets that handler run on this thread. Call it before running a fiber.
  static void prepare_thread() noexcept;
};

}  // namespace cohort::detail::rpc
