#include "core/async/progress_thread.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "core/async/progress.hpp"
#include "core/os/quiet_thread.hpp"

namespace cohort::detail::inline core {
namespace {

using namespace std::chrono_literals;

thread_local bool is_progress_thread = false;

/// From Linux 6.12 on, a thread with a short time slice preempts one that computes as soon as it
/// wakes, and gets no more of the core for that. A refusal is harmless.
void ask_for_short_slices() noexcept {
  struct {  // The kernel's `sched_attr`, which older C libraries lack.
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::uint32_t nice, priority;
    std::uint64_t runtime, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) != 0) return;
  attributes.runtime = std::chrono::nanoseconds(300us).count();
  if (attributes.policy == SCHED_OTHER) syscall(SYS_sched_setattr, 0, &attributes, 0);
}

class ProgressThread {
 public:
  static ProgressThread& instance() {
    static auto* const thread = [] {
      std::atexit(stop_progress_thread);
      return new ProgressThread;
    }();
    return *thread;
  }

  void request() {
    const std::lock_guard lock(mutex_);
    requested_ = true;
    if (running_) return;
    if (thread_.joinable()) thread_.join();
    thread_ = start_quiet_thread([this] { serve(); });
    running_ = thread_.joinable();  // If not, operations still advance inside Cohort's calls.
  }

  void stop() noexcept {
    std::thread thread;
    {
      const std::lock_guard lock(mutex_);
      if (!thread_.joinable() || thread_.get_id() == std::this_thread::get_id()) return;
      thread.swap(thread_);
      stopping_ = true;
    }
    needed_.notify_one();
    end_deep_sleep();
    thread.join();
    const std::lock_guard lock(mutex_);
    stopping_ = running_ = false;
  }

  void pause(bool paused) noexcept {
    const std::lock_guard lock(mutex_);
    pauses_ += paused ? 1 : -1;
    if (pauses_ == 0) needed_.notify_one();
  }

 private:
  void serve() {
    // Lingering spares a loop of short operations the cost of starting a thread for each.
    constexpr auto linger = 50ms;
    is_progress_thread = true;
    ask_for_short_slices();
    auto last_work = Clock::now();
    auto last_activity = last_work;
    while (!stopping_) {
      if (pauses_ > 0) {
        std::unique_lock lock(mutex_);
        needed_.wait_for(lock, linger, [this] { return pauses_ == 0 || stopping_; });
      }
      const std::uint64_t polls = poll_count();
      last_work - last_activity < linger ? std::this_thread::sleep_for(500us) : sleep_deeply();
      if (any_wants_progress_thread()) {
        const bool active = poll_count() != polls || poll_while_moving();
        last_work = Clock::now();
        if (active) last_activity = last_work;
      } else if (Clock::now() - last_work > linger) {
        const std::lock_guard lock(mutex_);
        running_ = std::exchange(requested_, false);
        if (!running_) return;
      }
    }
  }

  /// Returns whether anything moved.
  bool poll_while_moving() const {
    // Long enough for the next step of an exchange to cross a network and come back.
    constexpr auto idle_timeout = 100us;
    // MPI may find a message in one call and deliver it only in the next.
    if (!poll_all(PollMode::thorough) && !poll_all(PollMode::quick)) return false;
    unsigned polls = 0;
    for (auto moved = Clock::now(); Clock::now() - moved < idle_timeout && !stopping_;) {
      const bool thorough = ++polls % thorough_period == 0;
      if (poll_all(thorough ? PollMode::thorough : PollMode::quick)) moved = Clock::now();
    }
    return true;
  }

  std::condition_variable needed_;
  std::atomic<int> pauses_ = 0;
  std::mutex mutex_;
  std::thread thread_;
  bool running_ = false;
  bool requested_ = false;
  std::atomic<bool> stopping_ = false;
};

}  // namespace

void request_progress_thread() {
  ProgressThread::instance().request();
  end_deep_sleep();
}

bool on_progress_thread() noexcept { return is_progress_thread; }

void pause_progress_thread(bool paused) noexcept { ProgressThread::instance().pause(paused); }

void stop_progress_thread() noexcept { ProgressThread::instance().stop(); }

}  // namespace cohort::detail::inline core
