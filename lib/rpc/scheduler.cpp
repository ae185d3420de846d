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
constexpr int jobs_a_turn = 64;

constexpr std::size_t most_spare = 64;

}  // namespace

class Scheduler::Runner final : public Fiber, public Stack {
 public:
  enum class Pause : std::uint8_t { finished, sleeping, yielded, yielded_in_place };

  Runner(Scheduler& scheduler, std::size_t place)
      : Stack(scheduler.stack_bytes_), index(place), owner(scheduler) {
    if (fiber_needs().make_state != nullptr) foreign = fiber_needs().make_state();
  }

  void yield(bool moved) noexcept override {
    if (holds_thread()) {
      return as_thread([] {
        if (!poll_all(PollMode::thorough)) std::this_thread::yield();
      });
    }
    pause = moved ? Pause::yielded : Pause::yielded_in_place;
    leave();
  }

  void sleep() noexcept override {
    if (holds_thread()) return as_thread([this] { wait_until([this] { return take_wake(); }); });
    pause = Pause::sleeping;
    leave();
  }

  void wake() noexcept override { owner.wake(*this); }

  std::shared_ptr<Job> job;
  Pause pause = Pause::finished;
  std::size_t index;  ///< In `runners_`.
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

  bool take_wake() noexcept {
    const std::lock_guard lock(owner.mutex_);
    return std::erase(owner.woken_, this) > 0;
  }

  void body() noexcept override {
    job->run();
    job.reset();
    caller = -1;
    has_untracked_result = false;
    while (!locals.empty()) std::exchange(locals, {});
    pause = Pause::finished;
  }
};

Scheduler::Scheduler(std::size_t stack_bytes)
    : stack_bytes_(std::max(stack_bytes, fiber_needs().stack_bytes)) {}

Scheduler::~Scheduler() = default;

void Scheduler::submit(std::shared_ptr<Job> job) {
  ++unfinished_;
  enqueue(std::move(job));
}

Job& Scheduler::current_job() noexcept { return *static_cast<Runner*>(current_fiber())->job; }

void Scheduler::postpone_current_job(int rank) {
  const auto& runner = *static_cast<const Runner*>(current_fiber());
  assert(&runner.owner == this);
  ++unfinished_;
  const std::lock_guard lock(postponed_mutex_);
  postponed_[rank].push_back(runner.job);
  has_postponed_ = true;
}

void Scheduler::enqueue(std::shared_ptr<Job> job) {
  const std::lock_guard lock(mutex_);
  queued_.push_back(std::move(job));
  wanted_.store(true, std::memory_order_relaxed);
}

void Scheduler::wake(Runner& runner) noexcept {
  {
    const std::lock_guard lock(mutex_);
    woken_.push_back(&runner);
    wanted_ = true;
  }
  end_deep_sleep();
}

bool Scheduler::take_turn() {
  if (turn_taken_.load(std::memory_order_relaxed) || turn_taken_.exchange(true)) return false;
  bool moved = false;
  revisited_.swap(yielded_);
  for (Runner* const runner : revisited_) {
    if (!stopped_) moved |= resume(*runner);
  }
  revisited_.clear();
  for (int count = 0; count < jobs_a_turn && !stopped_; ++count) {
    Runner* const runner = next_runner();
    if (runner == nullptr) break;
    resume(*runner);
    moved = true;
  }
  turn_taken_.store(false, std::memory_order_release);
  return moved;
}

Scheduler::Runner* Scheduler::next_runner() {
  const std::lock_guard lock(mutex_);
  if (!woken_.empty()) {
    Runner* const runner = woken_.front();
    woken_.pop_front();
    return runner;
  }
  if (runners_.size() - spare_.size() < most_suspended) {
    if (!held_.empty()) return runner_for(held_);
  } else {
    for (; !queued_.empty() && queued_.front()->can_be_held; queued_.pop_front()) {
      held_.push_back(std::move(queued_.front()));
    }
    if (!held_.empty() && !std::exchange(warned_of_suspended_, true)) {
      warn(
          fmt::format("{} handlers are suspended, so new calls wait until some finish. A handler "
                      "that returns a future, and does not wait for it, needs no stack",
                      most_suspended));
    }
  }
  if (!queued_.empty()) return runner_for(queued_);
  wanted_.store(!yielded_.empty(), std::memory_order_relaxed);
  return nullptr;
}

Scheduler::Runner* Scheduler::runner_for(std::deque<std::shared_ptr<Job>>& jobs) {
  if (spare_.empty()) {
    try {
      runners_.push_back(std::make_unique<Runner>(*this, runners_.size()));
    } catch (const Error& error) {
      if (!std::exchange(warned_, true)) {
        warn(fmt::format("calls must wait for one of {} suspended handlers to finish: {}",
                         runners_.size(), error.what()));
      }
      return nullptr;
    }
    spare_.push_back(runners_.back().get());
  }
  Runner* const runner = spare_.back();
  spare_.pop_back();
  runner->job = std::move(jobs.front());
  jobs.pop_front();
  return runner;
}

bool Scheduler::resume(Runner& runner) {
  set_current_fiber(&runner);
  if (runner.foreign) runner.foreign->enter();
  runner.enter();
  const Runner::Pause pause = runner.pause;
  if (runner.foreign) runner.foreign->leave(pause == Runner::Pause::finished);
  set_current_fiber(nullptr);
  if (pause == Runner::Pause::finished) {
    if (spare_.size() < most_spare) {
      spare_.push_back(&runner);
    } else {
      runners_.back()->index = runner.index;
      runners_[runner.index].swap(runners_.back());
      runners_.pop_back();
    }
    --unfinished_;
  } else if (pause != Runner::Pause::sleeping) {
    yielded_.push_back(&runner);
  }
  return pause != Runner::Pause::yielded_in_place;
}

void Scheduler::stop() noexcept {
  if (stopped_.exchange(true)) return;
  const auto* const running = static_cast<const Runner*>(current_fiber());
  if (running != nullptr && &running->owner == this) return;
  while (turn_taken_.exchange(true)) std::this_thread::yield();
  if (!idle()) return;
  spare_.clear();
  runners_.clear();
}

}  // namespace cohort::detail::rpc
