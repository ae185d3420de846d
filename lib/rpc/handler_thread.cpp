#include "rpc/handler_thread.hpp"

#include <cassert>
#include <utility>

#include "core/async/progress_thread.hpp"
#include "core/os/quiet_thread.hpp"

namespace cohort::detail::rpc {
namespace {

thread_local bool is_handler_thread = false;
/// Whether this thread polls in place of one that a handler holds, and so must stay free itself.
thread_local bool is_watching = false;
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
  if (is_watching) return true;
  return (punctual_calls > 0 ||
          poll_count() < delegate_until_poll.load(std::memory_order_relaxed)) &&
         !on_background_thread();
}

bool on_background_thread() noexcept { return is_handler_thread || on_progress_thread(); }

bool HandlerThread::start() {
  const std::lock_guard lock(mutex_);
  if (!thread_.joinable() && !stopped_) thread_ = start_quiet_thread([this] { serve(); });
  return thread_.joinable();
}

bool HandlerThread::wake() {
  if (!start()) return false;
  {
    const std::lock_guard lock(mutex_);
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
    const std::uint64_t polls = poll_count();
    std::unique_lock lock(mutex_);
    const bool woken = changed_.wait_for(lock, std::chrono::milliseconds(100), [this] {
      return std::exchange(woken_, false) || stopped_;
    });
    lock.unlock();
    if (woken) {
      while (!stopped_ && engine_.poll(PollMode::quick)) {
      }
    } else if (handler_scheduler_.is_running() && poll_count() == polls) {
      is_watching = true;
      while (poll_all(PollMode::thorough) && handler_scheduler_.is_running()) {
      }
      is_watching = false;
    }
  }
}

}  // namespace cohort::detail::rpc
