#include "rpc/handler_thread.hpp"

#include <cassert>
#include <utility>

#include "core/async/progress_thread.hpp"
#include "core/os/quiet_thread.hpp"

namespace cohort::detail::rpc {
namespace {

thread_local bool is_handler_thread = false;
std::atomic<std::size_t> punctual_calls = 0;
std::atomic<std::uint64_t> delegate_until_poll = 0;

}  // namespace

void begin_punctual_call() noexcept { ++punctual_calls; }

// The thread that waits for the call notices its end only after the poll that it is in, or the
// next.
void end_punctual_call() noexcept {
  assert(punctual_calls > 0);
  delegate_until_poll.store(poll_count() + 8, std::memory_order_relaxed);
  --punctual_calls;
}

bool should_delegate_handlers() noexcept {
  return (punctual_calls > 0 ||
          poll_count() < delegate_until_poll.load(std::memory_order_relaxed)) &&
         !on_background_thread();
}

bool on_background_thread() noexcept { return is_handler_thread || on_progress_thread(); }

bool HandlerThread::wake() {
  {
    const std::lock_guard lock(mutex_);
    if (!thread_.joinable() && !stopped_) thread_ = start_quiet_thread([this] { serve(); });
    if (!thread_.joinable()) return false;
    woken_ = true;
  }
  changed_.notify_one();
  std::this_thread::yield();  // The rank may be bound to one core.
  return true;
}

void HandlerThread::stop() noexcept {
  std::thread thread;
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    thread.swap(thread_);
  }
  if (!thread.joinable()) return;
  changed_.notify_one();
  thread.get_id() == std::this_thread::get_id() ? thread.detach() : thread.join();
}

void HandlerThread::serve() {
  is_handler_thread = true;
  while (!stopped_) {
    if (engine_.poll(PollMode::quick)) continue;
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return std::exchange(woken_, false) || stopped_; });
  }
}

}  // namespace cohort::detail::rpc
