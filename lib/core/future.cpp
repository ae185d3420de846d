#include <cohort/core/future.hpp>

#include "core/progress.hpp"
#include "core/report.hpp"

namespace cohort::detail {

FutureState::~FutureState() {
  if (error_ && !error_seen_) {
    warn("a future was dropped with an error that nobody saw: " + message_of(error_));
  }
}

void FutureState::finish(std::exception_ptr error) {
  std::vector<std::function<void()>> continuations;
  {
    const std::lock_guard lock(mutex_);
    error_ = std::move(error);
    continuations.swap(continuations_);
    if (!continuations.empty()) continuing_thread_ = std::this_thread::get_id();
    done_.store(true, std::memory_order_release);
  }
  for (const auto& continuation : continuations) continuation();
  continuing_thread_.store({}, std::memory_order_release);
}

bool FutureState::settled() const noexcept {
  if (!done()) return false;
  const std::thread::id thread = continuing_thread_;
  return thread == std::thread::id() || thread == std::this_thread::get_id();
}

void FutureState::on_done(std::function<void()> continuation) {
  continued_ = true;
  {
    const std::lock_guard lock(mutex_);
    if (!done()) return continuations_.push_back(std::move(continuation));
  }
  continuation();
}

void FutureState::wait() {
  wait_until([this] { return done(); });
  observed();
  if (error_) {
    ignore_error();
    std::rethrow_exception(error_);
  }
}

const std::shared_ptr<FutureState>& FutureHandle::state() const {
  if (!state_) fail<StateError>("the future is empty: it was default-constructed or moved from");
  return state_;
}

bool FutureHandle::ready() const {
  if (!state()->done()) poll();
  if (!state_->done()) return false;
  state_->observed();
  return true;
}

}  // namespace cohort::detail
