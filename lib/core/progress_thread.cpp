#include "core/progress_thread.hpp"

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "core/progress.hpp"

namespace cohort::detail {
namespace {

using namespace std::chrono_literals;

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
    // The thread inherits this mask, so the host program's signals never land on it.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    try {
      thread_ = std::thread([this] { serve(); });
      running_ = true;
    } catch (const std::system_error&) {
      running_ = false;  // Operations still advance inside Cohort's calls.
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  void stop() noexcept {
    std::thread thread;
    {
      const std::lock_guard lock(mutex_);
      if (!thread_.joinable() || thread_.get_id() == std::this_thread::get_id()) return;
      thread.swap(thread_);
      stopping_ = true;
    }
    thread.join();
    const std::lock_guard lock(mutex_);
    stopping_ = running_ = false;
  }

 private:
  void serve() {
    // Lingering spares a loop of short operations the cost of starting a thread for each.
    constexpr auto linger = 50ms;
    constexpr auto period = 500us;
    auto last_work = Clock::now();
    while (!stopping_) {
      const std::uint64_t polls = poll_count();
      std::this_thread::sleep_for(period);
      if (any_wants_progress_thread()) {
        if (poll_count() == polls) poll_while_moving();
        last_work = Clock::now();
      } else if (Clock::now() - last_work > linger) {
        const std::lock_guard lock(mutex_);
        running_ = std::exchange(requested_, false);
        if (!running_) return;
      }
    }
  }

  void poll_while_moving() const {
    constexpr auto patience = 50us;
    poll_all(Effort::thorough);
    for (auto moved = Clock::now(); Clock::now() - moved < patience && !stopping_;) {
      if (poll_all(Effort::quick)) moved = Clock::now();
    }
  }

  std::mutex mutex_;
  std::thread thread_;
  bool running_ = false;
  bool requested_ = false;
  std::atomic<bool> stopping_ = false;
};

}  // namespace

void request_progress_thread() { ProgressThread::instance().request(); }

void stop_progress_thread() noexcept { ProgressThread::instance().stop(); }

}  // namespace cohort::detail
