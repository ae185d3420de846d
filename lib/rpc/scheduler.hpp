#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "core/error/namespaces.hpp"

namespace cohort::detail::rpc {

/// Work that may wait, and so needs a stack of its own.
class Job {
 public:
  virtual ~Job() = default;

  virtual void run() noexcept = 0;

  /// A call from a program, not from a handler. It stays queued while too many jobs are suspended.
  bool is_top_level = false;
};

/// Runs jobs on pooled fibers, one at a time, on whichever thread polls. Thread-safe.
class Scheduler {
 public:
  /// Enough for each of ten thousand ranks to wait in a handler. Each stack takes two of the 65,530
  /// mappings that Linux gives a process by default, so half of those are left for nested calls.
  static constexpr std::size_t most_suspended = 16384;

  explicit Scheduler(std::size_t stack_bytes);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  void submit(std::shared_ptr<Job> job);

  /// The job of this fiber, on any scheduler.
  static Job& current_job() noexcept;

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

  bool needs_polls() const noexcept { return (has_work_ || has_postponed_) && !stopped_; }

  /// Whether every job so far has finished.
  bool idle() const noexcept { return unfinished_ == 0; }

  /// Waits for the running job to finish or wait, and never runs another. Those that are suspended
  /// stay so, and may still be woken: the scheduler must then not be destroyed.
  void stop() noexcept;

 private:
  class JobFiber;

  void enqueue(std::shared_ptr<Job> job);
  bool run_ready_jobs();
  JobFiber* next_fiber();
  JobFiber* assign_fiber(std::deque<std::shared_ptr<Job>>& jobs);
  bool resume(JobFiber& fiber);
  void wake(JobFiber& fiber) noexcept;

  const std::size_t stack_bytes_;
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
  bool warned_ = false;
  bool warned_of_suspended_ = false;
};

}  // namespace cohort::detail::rpc
