#pragma once

#include "core/error/namespaces.hpp"

namespace cohort::detail::rpc {

/// If `may_handle_faults`, installs a handler for SIGSEGV that explains an overflow of a fiber's
/// stack before the process ends. Every other fault goes to the action that it replaces.
void report_stack_overflows() noexcept;

/// Lets that handler run on this thread. Call it before running a fiber.
void prepare_thread_for_overflows() noexcept;

}  // namespace cohort::detail::rpc
