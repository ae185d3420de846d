#pragma once

namespace cohort::detail {

/// Makes sure that a background thread polls while any source wants it to. The thread stands back
/// while other threads poll, and ends by itself shortly after the work does.
void request_progress_thread();

/// Ends the thread and waits for it. A later request starts another.
void stop_progress_thread() noexcept;

}  // namespace cohort::detail
