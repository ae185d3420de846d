#pragma once

#include <chrono>

namespace cohort::detail::inline core {

/// How long a thread with nothing to do sleeps between polls. On a virtual machine each waking
/// costs 30 to 50 µs, so this is as long as an answer within 2 ms allows.
constexpr std::chrono::microseconds longest_sleep{1750};

/// Makes sure that a background thread polls while any source wants it to. The thread does not poll
/// while other threads poll, and ends by itself shortly after the work does.
void request_progress_thread();

/// Ends the thread and waits for it. A later request starts another.
void stop_progress_thread() noexcept;

bool on_progress_thread() noexcept;

/// Says that the caller, in a long wait, starts or stops polling as often as the progress thread
/// would. The progress thread sleeps meanwhile, so that an idle process wakes one thread and not
/// two.
void pause_progress_thread(bool paused) noexcept;

}  // namespace cohort::detail::inline core
