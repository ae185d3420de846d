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

/// The most that one poll starts depth first. The calls that they make arrive only with later
/// polls, oldest first, and must not pile up on the way.
constexpr int depth_first_starts_per_poll = 4;

constexpr std::size_t max_pooled = 256;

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
    : stack_bytes_(std::max(stack_bytes, fiber_needs().stack_bytes)),
      max_stacks_(Stack::max_count(stack_bytes_)) {}

Scheduler::~Scheduler() = default;

void Scheduler::submit(std::shared_ptr<Job> job) {
  ++unfinished_;
  enqueue(std::move(job));
}

Job& Scheduler::current_job() noexcept { return *static_cast<JobFiber*>(current_fiber())->job; }

const Stack* Scheduler::current_stack() noexcept { return static_cast<JobFiber*>(current_fiber()); }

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
  OverflowReporter::prepare_thread();
  bool moved = false;
  resuming_.swap(yielded_);
  for (JobFiber* const fiber : resuming_) {
    if (!stopped_) moved |= resume(*fiber);
  }
  resuming_.clear();
  const std::uint64_t last_start = depth_first_starts_ + depth_first_starts_per_poll;
  for (int count = 0; count < jobs_per_poll && depth_first_starts_ < last_start && !stopped_;
       ++count) {
    std::unique_lock lock(mutex_);
    if (!woken_.empty()) {
      JobFiber* const fiber = woken_.front();
      woken_.pop_front();
      lock.unlock();
      resume(*fiber);
    } else {
      std::shared_ptr<Job> job = next_job();
      lock.unlock();
      if (!job || !start(std::move(job))) break;
    }
    moved = true;
  }
  if (moved) steps_.store(steps() + 1, std::memory_order_relaxed);
  running_.store(false, std::memory_order_release);
  return moved;
}

// The caller holds `mutex_`.
std::shared_ptr<Job> Scheduler::next_job() {
  const auto take_front = [](auto& jobs) {
    std::shared_ptr<Job> job = std::move(jobs.front());
    jobs.pop_front();
    return job;
  };
  const std::size_t suspended = fibers_.size() - pool_.size();
  if (suspended <= std::min(most_suspended - 1, max_stacks_ * 3 / 5)) {
    if (!throttled_.empty()) return take_front(throttled_);
  } else {
    while (!queued_.empty() && queued_.front()->is_top_level)
      throttled_.push_back(take_front(queued_));
    if (!throttled_.empty() && !std::exchange(warned_of_suspended_, true)) {
      warn(
          fmt::format("{} handlers are suspended, so new calls wait until some finish. A handler "
                      "that returns a future, and does not wait for it, needs no stack",
                      suspended));
    }
  }
  if (queued_.empty()) {
    has_work_.store(!yielded_.empty(), std::memory_order_relaxed);
    return nullptr;
  }
  // Oldest first would unfold a recursion breadth first, with a stack for each call in its tree. So
  // once stacks pile up, the newest nested call goes first. Now and then the oldest still does, so
  // that an endless chain of calls starves nothing.
  const bool depth_first = suspended > std::min(most_suspended, max_stacks_) / 32 &&
                           !queued_.back()->is_top_level && ++depth_first_starts_ % 1024 != 0;
  if (!depth_first) return take_front(queued_);
  std::shared_ptr<Job> job = std::move(queued_.back());
  queued_.pop_back();
  return job;
}

// Returns false if the job has to stay queued.
bool Scheduler::start(std::shared_ptr<Job> job) {
  try {
    if (pool_.empty()) grow_pool(*job);
  } catch (const MemoryError& error) {
    const std::string cause = fmt::format(
        "{}, with {} handlers suspended. Have handlers return futures instead of waiting, lower "
        "stack_bytes, or raise vm.max_map_count or ulimit -v",
        error.what(), fibers_.size());
    if (job->can_be_rejected) {
      std::exchange(job, nullptr)->reject(cause);
      --unfinished_;
      return true;
    }
    if (!std::exchange(warned_of_memory_, true)) warn("remote calls must wait: " + cause);
    const std::lock_guard lock(mutex_);
    queued_.push_front(std::move(job));
    return false;
  }
  JobFiber& fiber = *pool_.back();
  pool_.pop_back();
  fiber.job = std::move(job);
  resume(fiber);
  return true;
}

// Jobs that cannot be rejected may exceed the limit, since suspended handlers may wait for them.
void Scheduler::grow_pool(const Job& job) {
  if (job.can_be_rejected && !fibers_.empty() && Stack::count() >= max_stacks_) {
    fail<MemoryError>("there is no room for another stack of {} bytes", stack_bytes_);
  }
  pool_.push_back(fibers_.emplace_back(std::make_unique<JobFiber>(*this, fibers_.size())).get());
}

void Scheduler::release_idle_memory() noexcept {
  if (steps() == steps_at_release_.load(std::memory_order_relaxed)) return;
  const auto now = Clock::now();
  if (now - released_at_.load() < std::chrono::seconds(1) || running_.exchange(true)) return;
  released_at_ = now;
  steps_at_release_ = steps();
  for (JobFiber* const fiber : pool_) fiber->release_pages();
  running_.store(false, std::memory_order_release);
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
    if (pool_.size() < std::min(max_pooled, max_stacks_ / 8 + 1)) {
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

void Scheduler::stop(Clock::duration warn_after) noexcept {
  if (stopped_.exchange(true)) return;
  const auto* const running = static_cast<const JobFiber*>(current_fiber());
  if (running != nullptr && &running->owner == this) return;
  const auto began = Clock::now();
  for (bool warned = false; running_.exchange(true);) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
    if (Clock::now() - began > warn_after && !std::exchange(warned, true)) {
      warn("an RPC agent cannot end until the handler that another thread is running returns");
    }
  }
  overflow_reporter_.reset();
  if (!idle()) return;
  pool_.clear();
  fibers_.clear();
}

}  // namespace cohort::detail::rpc
