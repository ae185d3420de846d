#include <cohort/core/future.hpp>

#include <algorithm>
#include <cassert>
#include <cmath>

#include <cohort/core/promise.hpp>

#include "core/async/fiber.hpp"
#include "core/async/progress.hpp"
#include "core/async/stateful_context.hpp"
#include "core/async/trampoline.hpp"
#include "core/async/wait_time.hpp"
#include "core/error/report.hpp"

namespace cohort::detail {

FutureState::~FutureState() {
  if (error_ && !error_seen_) {
    warn("a future was dropped with an error that nobody saw: " + message_of(error_));
  }
  if (continuations_.empty()) return;
  drop_or_defer(std::make_shared<Continuations>(std::move(continuations_)));
}

Continuations FutureState::publish(std::exception_ptr error) {
  Continuations continuations;
  Fiber* sleeper = nullptr;
  {
    const std::lock_guard lock(mutex_);
    assert(!done());
    error_ = std::move(error);
    continuations.swap(continuations_);
    sleeper = std::exchange(sleepers_, nullptr);
    if (!continuations.empty()) continuing_thread_ = std::this_thread::get_id();
    done_.store(true, std::memory_order_release);
  }
  while (sleeper != nullptr) std::exchange(sleeper, sleeper->next_sleeper)->wake();
  return continuations;
}

FutureHandle FutureState::take_source() noexcept { return {}; }

void FutureState::finish(std::exception_ptr error) {
  Continuations continuations = publish(std::move(error));
  for (auto& continuation : continuations) run_or_defer(continuation, weak_self_);
  continuing_thread_.store({}, std::memory_order_release);
}

bool FutureState::settled() const noexcept {
  if (!done()) return false;
  const std::thread::id thread = continuing_thread_;
  return thread == std::thread::id() || thread == std::this_thread::get_id();
}

void FutureState::on_done(std::function<void()> continuation,
                          const std::shared_ptr<FutureState>& self) {
  continued_ = true;
  if (auto context = effective_context()) {
    continuation = in_context(std::move(context), std::move(continuation));
  }
  {
    const std::lock_guard lock(mutex_);
    if (!done()) {
      if (self) weak_self_ = self;
      return continuations_.push_back(std::move(continuation));
    }
  }
  run_or_defer(continuation, self);
}

void FutureState::sleep_until_done(Fiber& fiber) {
  {
    const std::lock_guard lock(mutex_);
    if (done()) return;
    fiber.next_sleeper = std::exchange(sleepers_, &fiber);
  }
  fiber.sleep();
}

void FutureState::wait() {
  while (!done() && run_deferred_continuation()) {
  }
  if (!done()) {
    add_waiter(1);
    if (Fiber* const fiber = current_fiber()) sleep_until_done(*fiber);
    timed_wait_until([this] { return done(); });
    add_waiter(-1);
  }
  observed();
  if (error_) {
    ignore_error();
    std::rethrow_exception(error_);
  }
  if (!is_untracked()) return;
  if (const auto context = effective_context()) context->check_untracked_result();
  if (Fiber* const fiber = current_fiber()) fiber->has_untracked_result = true;
}

bool FutureState::wait_for(std::chrono::duration<double> time) {
  if (std::isnan(time.count())) fail("wait_for: the time is not a number");
  const auto start = Clock::now();
  if (!done()) poll();  // Even if there is no time.
  timed_wait_until([&] { return done() || Clock::now() - start >= time; });
  if (!done()) return false;
  observed();
  return true;
}

std::size_t wait_for_any(std::span<FutureState* const> states) {
  if (std::ranges::count(states, nullptr) == std::ssize(states)) {
    fail("wait_any: it needs a future that is not empty, but has none among {}", states.size());
  }
  const auto add_waiter = [&](int count) {
    for (FutureState* const state : states) {
      if (state != nullptr) state->add_waiter(count);
    }
  };
  auto first = states.end();
  const auto any_is_done = [&] {
    first = std::ranges::find_if(states, [](auto* state) { return state && state->done(); });
    return first != states.end();
  };
  if (!any_is_done()) {
    add_waiter(1);
    timed_wait_until(any_is_done);
    add_waiter(-1);
  }
  (*first)->observed();
  return static_cast<std::size_t>(first - states.begin());
}

const std::shared_ptr<FutureState>& FutureHandle::state() const {
  if (!state_) fail<StateError>("the future is empty: it was default-constructed or moved from");
  return state_;
}

// A loop, since a chain of `then` may be longer than any stack.
void FutureHandle::release() noexcept {
  do {
    state_->released();
    FutureHandle source = state_->take_source();
    auto dropped = std::exchange(state_, std::move(source.state_));
    if (dropped.use_count() == 1) drop_or_defer(std::move(dropped));
  } while (state_ && --state_->handles_ == 0);
}

bool FutureHandle::ready() const {
  if (!state()->done()) poll();
  if (!state_->done()) return false;
  state_->observed();
  return true;
}

PromiseState::PromiseState(FutureState& state) : state_(state) {
  if (current_fiber() != nullptr && current_context()) pending_ = current_context()->note_promise();
}

PromiseState::~PromiseState() {
  if (claimed_) return;
  state_.ignore_error();
  state_.finish(std::make_exception_ptr(
      StateError("the promise was destroyed before it was given a value or an error")));
}

void PromiseState::claim(const char* operation) {
  if (claimed_.exchange(true)) {
    fail<StateError>("{}: the promise already has a value or an error", operation);
  }
  pending_.reset();
}

void PromiseState::set_error(std::exception_ptr error) {
  if (!error) fail("set_error: the exception pointer is null");
  claim("set_error");
  state_.finish(std::move(error));
}

}  // namespace cohort::detail
