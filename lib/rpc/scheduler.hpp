#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/async/progress.hpp"
#include "core/error/namespaces.hpp"
#include "rpc/stack_overflow.hpp"

namespace cohort::detail::rpc {

class Stack;

/// Work that may wait, and so needs a stack of its own.
class Job {
 public:
  virtual ~Job() = default;

  virtual void run() noexcept = 0;

  /// Ends the job without running it, for lack of a stack. Only if `can_be_rejected`.
  virtual void reject(const std::string& /*cause*/) {}

  bool can_be_rejected = false;

  /// A call from a program, not from a handler. It stays queued while too many jobs are suspended.
  bool is_top_level = false;
};

/// Runs jobs on pooled fibers, one at a time, on whichever thread polls. Thread-safe.
class Scheduler {
 public:
  /// With so many suspended jobs, top-level ones stay queued. It is enough for each of ten thousand
  /// ranks to wait in a handler, and is lowered where it would leave nested calls too few stacks.
  static constexpr std::size_t most_suspended = 16384;

  explicit Scheduler(std::size_t stack_bytes);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  void submit(std::shared_ptr<Job> job);

  /// The job of this fiber, on any scheduler.
  static Job& current_job() noexcept;

  /// The stack of this fiber, or null. A signal handler may call this.
  static const Stack* current_stack() noexcept;

  /// Sets the running job aside under `rank`, to run again from its start after
  /// `release_postponed`. The job must then return, so it holds no stack meanwhile.
  void postpone_current_job(int rank);

  /// For each rank for which `may_run(rank)`, queues its oldest postponed job. Returns whether
  /// there was any.
  template <class MayRun>
  bool release_postponed(MayRun may_run) {
    if (!has_postponed_.load(std::memory_order_relaxed)) return false;
    const std::unique_lock lock(postponed_mutex_, std::try_to_lock);
    if (!lock) return false;
    bool moved = false;
    for (auto& [rank, jobs] : postponed_) {
      if (!may_run(rank)) continue;
      enqueue(std::move(jobs.front()));
      jobs.pop_front();
      moved = true;
    }
    std::erase_if(postponed_, [](const auto& entry) { return entry.second.empty(); });
    has_postponed_ = !postponed_.empty();
    return moved;
  }

  /// Starts some jobs and resumes those that can go on, unless another thread is doing so. Returns
  /// whether any moved.
  bool poll() { return has_work_.load(std::memory_order_relaxed) && run_ready_jobs(); }

  /// Whether `poll` would look for a job to run.
  bool is_ready() const noexcept {
    return has_work_.load(std::memory_order_relaxed) && !running_.load(std::memory_order_relaxed);
  }

  /// Whether a thread is running a job at this moment.
  bool is_running() const noexcept { return running_ && !stopped_; }

  /// Counts the polls in which a job has moved.
  std::uint64_t steps() const noexcept { return steps_.load(std::memory_order_relaxed); }

  /// Returns the pages of pooled stacks to the system, at most once a second.
  void release_idle_memory() noexcept;

  bool needs_polls() const noexcept { return (has_work_ || has_postponed_) && !stopped_; }

  /// Whether every job so far has finished.
  bool idle() const noexcept { return unfinished_ == 0; }

  /// Waits for the running job to finish or wait, and never runs another. Those that are suspended
  /// stay so, and may still be woken: the scheduler must then not be destroyed.
  void stop(Clock::duration warn_after) noexcept;

 private:
  class JobFiber;

  void enqueue(std::shared_ptr<Job> job);
  bool run_ready_jobs();
  std::shared_ptr<Job> next_job();
  bool start(std::shared_ptr<Job> job);
  void grow_pool(const Job& job);
  bool resume(JobFiber& fiber);
  void wake(JobFiber& fiber) noexcept;

  const std::size_t stack_bytes_;
  const std::size_t max_stacks_;                                      ///< For the whole process.
  std::optional<OverflowReporter> overflow_reporter_{std::in_place};  ///< Until `stop`.
  std::atomic<std::uint64_t> steps_ = 0;
  std::atomic<std::uint64_t> steps_at_release_ = 0;
  std::atomic<Clock::time_point> released_at_{};
  std::atomic<bool> has_work_ = false;
  std::atomic<bool> running_ = false;
  std::atomic<bool> stopped_ = false;
  std::atomic<std::size_t> unfinished_ = 0;

  std::mutex mutex_;
  std::deque<std::shared_ptr<Job>> queued_;
  std::deque<JobFiber*> woken_;

  std::atomic<bool> has_postponed_ = false;
  std::mutex postponed_mutex_;
  std::map<int, std::deque<std::shared_ptr<Job>>> postponed_;  ///< None is empty.

  // Only the thread that has set `running_` uses these.
  std::deque<std::shared_ptr<Job>> throttled_;
  std::vector<std::unique_ptr<JobFiber>> fibers_;
  std::vector<JobFiber*> pool_;
  std::vector<JobFiber*> yielded_;
  std::vector<JobFiber*> resuming_;
  std::uint64_t depth_first_starts_ = 0;
  bool warned_of_memory_ = false;
  bool warned_of_suspended_ = false;
};

}  // namespace cohort::detail::rpc
