#pragma once

#include <atomic>

namespace cohort::detail::inline core {

/// Whether Cohort may install a handler for SIGSEGV. Only `run` allows it: inside another program,
/// signals belong to that program.
inline constinit std::atomic<bool> may_handle_faults = false;

}  // namespace cohort::detail::inline core
