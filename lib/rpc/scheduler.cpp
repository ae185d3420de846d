#include "rpc/scheduler.hpp"

#include <algorithm>
#include <cassert>
#include <thread>

#include "core/async/fiber.hpp"
#include "core/async/foreign_state.hpp"
#include "core/async/progress.hpp"
#include "core/error/report.hpp"
#include "rpc/stack.hpp"

namespace cohort::detail::rpc {
namespace {

/// The most jobs that one poll starts or wakes, so that the thread gets back to its own wait.
constexpr int jobs_per_poll = 64;

constexpr std::size_t max_pooled = 64;

}  // namespace

class Scheduler::JobFiber final : public Fiber, public Stack {
 public:
  /// Why it last gave its thread back. `yielded_idle` means that it has made no progress.
  enum class State : std::uint8_t { finished, sleeping, yielded, yielded_idle };

  JobFiber(Scheduler& scheduler, std::size_t position)
      : Stack(scheduler.stack_bytes_), index(position), owner(scheduler) {
    if (fiber_needs().make_state != nullptr) foreign = fiber_needs().make_state();
  }

  void yield(bool moved) noexcept override {
    if (holds_thread()) {
      return as_thread([] {
        if (!poll_all(PollMode::thorough)) std::this_thread::yield();
      });
    }
    state = moved ? State::yielded : State::yielded_idle;
    leave();
  }

  void sleep() noexcept override {
    if (holds_thread()) return as_thread([this] { wait_until([this] { return consume_wake(); }); });
    state = State::sleeping;
    leave();
  }

  void wake() noexcept override { owner.wake(*this); }

  std::shared_ptr<Job> job;
  State state = State::finished;
  std::size_t index;  ///< In `fibers_`.
  Scheduler& owner;
  std::unique_ptr<ForeignState> foreign;

 private:
  bool holds_thread() const noexcept { return foreign && foreign->holds_thread(); }

  /// Waits as a thread would, for a fiber that another library's state ties to its thread. The
  /// scheduler's other jobs cannot run meanwhile.
  template <class Wait>
  void as_thread(const Wait& wait) noexcept {
    set_current_fiber(nullptr);
    wait();
    set_current_fiber(this);
  }

  bool consume_wake() noexcept {
    const std::lock_guard lock(owner.mutex_);
    return std::erase(owner.woken_, this) > 0;
  }

  void body() noexcept override {
    job->run();
    job.reset();
    caller = -1;
    has_untracked_result = false;
    while (!locals.empty()) std::exchange(locals, {});
    state = State::finished;
  }
};

Scheduler::Scheduler(std::size_t stack_bytes)
    : stack_bytes_(std::max(stack_bytes, fiber_needs().stack_bytes)) {}

Scheduler::~Scheduler() = default;

void Scheduler::submit(std::shared_ptr<Job> job) {
  ++unfinished_;
  enqueue(std::move(job));
}

Job& Scheduler::current_job() noexcept { return *static_cast<JobFiber*>(current_fiber())->job; }

void Scheduler::postpone_current_job(int rank) {
  const auto& fiber = *static_cast<const JobFiber*>(current_fiber());
  assert(&fiber.owner == this);
  ++unfinished_;
  const std::lock_guard lock(postponed_mutex_);
  postponed_[rank].push_back(fiber.job);
  has_postponed_ = true;
}

void Scheduler::enqueue(std::shared_ptr<Job> job) {
  const std::lock_guard lock(mutex_);
  queued_.push_back(std::move(job));
  has_work_.store(true, std::memory_order_relaxed);
}

void Scheduler::wake(JobFiber& fiber) noexcept {
  {
    const std::lock_guard lock(mutex_);
    woken_.push_back(&fiber);
    has_work_ = true;
  }
  end_deep_sleep();
}

bool Scheduler::run_ready_jobs() {
  if (running_.load(std::memory_order_relaxed) || running_.exchange(true)) return false;
  bool moved = false;
  resuming_.swap(yielded_);
  for (JobFiber* const fiber : resuming_) {
    if (!stopped_) moved |= resume(*fiber);
  }
  resuming_.clear();
  for (int count = 0; count < jobs_per_poll && !stopped_; ++count) {
    JobFiber* const fiber = next_fiber();
    if (fiber == nullptr) break;
    resume(*fiber);
    moved = true;
  }
  running_.store(false, std::memory_order_release);
  return moved;
}

Scheduler::JobFiber* Scheduler::next_fiber() {
  const std::lock_guard lock(mutex_);
  if (!woken_.empty()) {
    JobFiber* const fiber = woken_.front();
    woken_.pop_front();
    return fiber;
  }
  if (fibers_.size() - pool_.size() < most_suspended) {
    if (!throttled_.empty()) return assign_fiber(throttled_);
  } else {
    for (; !queued_.empty() && queued_.front()->is_top_level; queued_.pop_front()) {
      throttled_.push_back(std::move(queued_.front()));
    }
    if (!throttled_.empty() && !std::exchange(warned_of_suspended_, true)) {
      warn(
          fmt::format("{} handlers are suspended, so new calls wait until some finish. A handler "
                      "that returns a future, and does not wait for it, needs no stack",
                      most_suspended));
    }
  }
  if (!queued_.empty()) return assign_fiber(queued_);
  has_work_.store(!yielded_.empty(), std::memory_order_relaxed);
  return nullptr;
}

Scheduler::JobFiber* Scheduler::assign_fiber(std::deque<std::shared_ptr<Job>>& jobs) {
  if (pool_.empty()) {
    try {
      fibers_.push_back(std::make_unique<JobFiber>(*this, fibers_.size()));
    } catch (const Error& error) {
      if (!std::exchange(warned_, true)) {
        warn(fmt::format("calls must wait for one of {} suspended handlers to finish: {}",
                         fibers_.size(), error.what()));
      }
      return nullptr;
    }
    pool_.push_back(fibers_.back().get());
  }
  JobFiber* const fiber = pool_.back();
  pool_.pop_back();
  fiber->job = std::move(jobs.front());
  jobs.pop_front();
  return fiber;
}

bool Scheduler::resume(JobFiber& fiber) {
  assert(running_ && fiber.job && current_fiber() == nullptr);
  set_current_fiber(&fiber);
  if (fiber.foreign) fiber.foreign->enter();
  fiber.enter();
  const JobFiber::State state = fiber.state;
  if (fiber.foreign) fiber.foreign->leave(state == JobFiber::State::finished);
  set_current_fiber(nullptr);
  if (state == JobFiber::State::finished) {
    if (pool_.size() < max_pooled) {
      pool_.push_back(&fiber);
    } else {
      fibers_.back()->index = fiber.index;
      fibers_[fiber.index].swap(fibers_.back());
      fibers_.pop_back();
    }
    --unfinished_;
  } else if (state != JobFiber::State::sleeping) {
    yielded_.push_back(&fiber);
  }
  return state != JobFiber::State::yielded_idle;
}

void Scheduler::stop() noexcept {
  if (stopped_.exchange(true)) return;
  const auto* const running = static_cast<const JobFiber*>(current_fiber());
  if (running != nullptr && &running->owner == this) return;
  while (running_.exchange(true)) std::this_thread::yield();
  if (!idle()) return;
  pool_.clear();
  fibers_.clear();
}

}  // namespace cohort::detail::rpc
