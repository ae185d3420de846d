#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

namespace cohort::detail::calls {

/// Work that may wait, and so needs a stack of its own.
class Job {
 public:
  virtual ~Job() = default;

  virtual void run() noexcept = 0;

  /// Whether it must stay queued while very many jobs are suspended. Those that a suspended job
  /// may be waiting for must not.
  bool can_be_held = false;
};

/// Runs jobs on pooled fibers, one at a time, on whichever thread polls. Thread-safe.
class Scheduler {
 public:
  /// Enough for each of ten thousand ranks to wait in a handler. Each takes two of the 65,530
  /// mappings that Linux gives a process by default, and as many are left for nested calls.
  static constexpr std::size_t crowd = 16384;

  explicit Scheduler(std::size_t stack_bytes);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  void submit(std::shared_ptr<Job> job);

  /// Starts some jobs and resumes those that can go on, unless another thread is doing so. Returns
  /// whether any moved.
  bool poll() { return wanted_.load(std::memory_order_relaxed) && take_turn(); }

  bool needs_polls() const noexcept { return wanted_ && !stopped_; }

  /// Whether every job so far has finished.
  bool idle() const noexcept { return unfinished_ == 0; }

  /// Waits for the running job to finish or wait, and never runs another. Those that are suspended
  /// stay so, and may still be woken: the scheduler must then not be destroyed.
  void stop() noexcept;

 private:
  class Runner;

  bool take_turn();
  Runner* next_runner();
  Runner* runner_for(std::deque<std::shared_ptr<Job>>& jobs);
  bool resume(Runner& runner);
  void wake(Runner& runner) noexcept;

  const std::size_t stack_bytes_;
  std::atomic<bool> wanted_ = false;
  std::atomic<bool> turn_taken_ = false;
  std::atomic<bool> stopped_ = false;
  std::atomic<std::size_t> unfinished_ = 0;

  std::mutex mutex_;
  std::deque<std::shared_ptr<Job>> queued_;
  std::deque<Runner*> woken_;

  // These belong to the thread whose turn it is.
  std::deque<std::shared_ptr<Job>> held_;
  std::vector<std::unique_ptr<Runner>> runners_;
  std::vector<Runner*> spare_;
  std::vector<Runner*> yielded_;
  std::vector<Runner*> revisited_;
  bool warned_ = false;
  bool warned_of_crowd_ = false;
};

}  // namespace cohort::detail::calls
