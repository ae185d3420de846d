#include "comm/health/health_monitor.hpp"

#include <thread>

#include "core/error/report.hpp"
#include "core/trace/history.hpp"

namespace cohort::detail::comm {
namespace {

std::atomic<void (*)() noexcept> failure_callback = nullptr;

}  // namespace

void set_failure_callback(void (*callback)() noexcept) noexcept { failure_callback = callback; }

void call_failure_callback() noexcept {
  if (const auto callback = failure_callback.load()) callback();
}

Clock::duration HealthMonitor::stalled_for() {
  const auto now = Clock::now();
  if (!stalled_since_) stalled_since_ = now;
  return now - *stalled_since_;
}

// With more messages pending, they are checked less often, so that checking stays a small share of
// a wait.
std::optional<AbortReason> HealthMonitor::check_messages(std::span<Operation* const> messages,
                                                         FailedReceives& failed) {
  if (messages.empty()) return {};
  const auto now = Clock::now();
  if (now < check_messages_at_) return {};
  check_messages_at_ = now + std::chrono::microseconds(messages.size());
  if (!stalled_since_) stalled_since_ = now;
  for (Operation* const message : messages) {
    auto reason = check_message(*message, *stalled_since_, *detector_, settings_);
    if (!reason) continue;
    if (!message->message.has_no_sender) return reason;
    failed.emplace_back(message, std::move(*reason));
  }
  return {};
}

void HealthMonitor::abort(const AbortReason& reason) noexcept try {
  if (abort_reason_) return;
  abort_reason_ = reason;
  detector_->announce(reason);
} catch (const MpiError&) {
  warn("the other ranks cannot be told, and will time out: " + reason.message);
}

void HealthMonitor::abort_unless_told(const AbortReason& reason, int position) noexcept {
  try {
    const auto end = Clock::now() + announcement_delay(position);
    for (listen(); !abort_reason_ && Clock::now() < end; listen()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  } catch (const MpiError&) {
    // `abort` warns if it fails too.
  }
  abort(reason);
}

[[gnu::cold]] void HealthMonitor::report_failure(bool has_operations) noexcept {
  if (std::exchange(has_reported_, true)) return;
  if (aborts_on_stall() || std::uncaught_exceptions() > 0) return;
  trace::print_history();
  if (has_operations) call_failure_callback();
}

void HealthMonitor::warn_unless_polled_soon() {
  const auto now = Clock::now();
  if (!warn_of_no_polls_at_) warn_of_no_polls_at_ = now + settings_.warn_after();
  if (now < *warn_of_no_polls_at_) return;
  warn_of_no_polls_at_ = Clock::time_point::max();
  warn(
      "a thread is waiting for an operation that only the thread that initialised MPI may advance; "
      "call cohort::poll there, or initialise MPI with MPI_THREAD_MULTIPLE");
}

}  // namespace cohort::detail::comm
