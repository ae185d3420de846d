#pragma once

#include <chrono>
#include <cstdint>
#include <memory>

#include <cohort/core/progress.hpp>

#include "core/async/clock.hpp"
#include "core/async/fiber.hpp"

namespace cohort::detail::inline core {

class Doorbell;

/// How much work a poll does.
enum class PollMode : std::uint8_t {
  quick,     ///< Only pending operations: the caller is spinning and latency counts.
  thorough,  ///< Also deadlines, control messages from other ranks, and MPI itself.
};

/// Something that needs polling. Higher layers register these, so any wait drives all of them.
class Pollable {
 public:
  virtual ~Pollable() = default;

  /// Returns whether anything moved. Called from any thread, by several at once, and never blocks.
  virtual bool poll(PollMode poll_mode) noexcept = 0;

  /// Whether there is work that the progress thread should serve.
  virtual bool wants_progress_thread() const noexcept { return false; }

  /// A doorbell that rings whenever another process gives this source work, or null.
  virtual Doorbell* doorbell() noexcept { return nullptr; }

  /// Whether it may have work that no doorbell would announce.
  virtual bool needs_polls() noexcept { return wants_progress_thread(); }
};

/// Polls `source` from now until it is destroyed.
void register_pollable(const std::shared_ptr<Pollable>& source);

/// On a fiber, this lets the thread under it poll instead, and returns false.
bool poll_all(PollMode poll_mode);

/// Runs one continuation that this thread or fiber has put off, and returns whether there was one.
/// A wait may depend on it: see trampoline.hpp.
bool run_deferred_continuation();

bool any_wants_progress_thread();

/// Sleeps for `longest_sleep`, or for longer if one doorbell would announce all work.
void sleep_deeply() noexcept;

/// Wakes threads from `sleep_deeply`. Call it after making a source need polls.
void end_deep_sleep() noexcept;

/// How a long wait sleeps. After a deep sleep, its condition may have held for 20 ms.
enum class Sleep : std::uint8_t { light, deep };

/// Counts calls of `poll_all`, so the progress thread can tell that others are polling.
std::uint64_t poll_count() noexcept;

/// Makes waits yield at once, for hosts with more ranks than cores.
void set_oversubscribed() noexcept;
bool is_oversubscribed() noexcept;

/// Paces a wait: spins briefly, then yields, then sleeps.
class Backoff {
 public:
  explicit Backoff(Sleep sleep = Sleep::light) noexcept : sleep_(sleep) {}
  Backoff(const Backoff&) = delete;
  Backoff& operator=(const Backoff&) = delete;
  ~Backoff() { reset(); }

  /// Pauses after a poll that moved nothing, and returns the mode of the next poll.
  PollMode pause() noexcept;

  void reset() noexcept {
    idle_polls_ = 0;
    if (sleeping_) stop_sleeping();
  }

 private:
  void stop_sleeping() noexcept;

  Sleep sleep_;
  bool sleeping_ = false;
  std::int64_t idle_polls_ = 0;
  std::chrono::steady_clock::time_point yielding_since_;
};

/// However busy a thread is, it makes a thorough poll after this many quick steps, so that one
/// group's traffic never holds up another's, or a deadline.
constexpr unsigned thorough_period = 1024;

/// Drives progress until `condition()` holds. A fiber is suspended instead, and may go on on
/// another thread, so hold no lock.
template <class Condition>
void wait_until(const Condition& condition, Sleep sleep = Sleep::light) {
  if (Fiber* const fiber = current_fiber()) {
    for (bool first = true; !condition(); first = false) {
      if (!run_deferred_continuation()) fiber->yield(first);
    }
    return;
  }
  Backoff backoff(sleep);
  unsigned busy_polls = 0;
  for (PollMode poll_mode = PollMode::quick; !condition();) {
    if (poll_all(poll_mode)) {
      backoff.reset();
      poll_mode = ++busy_polls % thorough_period == 0 ? PollMode::thorough : PollMode::quick;
    } else {
      poll_mode = backoff.pause();
    }
  }
}

}  // namespace cohort::detail::inline core
