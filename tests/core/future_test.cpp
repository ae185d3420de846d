#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <memory>
#include <string>

#include <cohort/core/future.hpp>
#include <cohort/core/promise.hpp>

#include "core/async/progress.hpp"
#include "core/async/task.hpp"
#include "core/error/report.hpp"

namespace cohort::detail {
namespace {

/// Finishes a state on its third poll.
template <class T>
struct Producer : Pollable {
  bool poll(PollMode /*effort*/) noexcept override {
    if (++polls == 3) state->finish(error);
    return polls == 3;
  }

  static std::shared_ptr<Producer> start(T value, std::exception_ptr error = nullptr) {
    auto producer = std::make_shared<Producer>();
    producer->state->value = std::move(value);
    producer->error = std::move(error);
    register_pollable(producer);
    return producer;
  }

  std::shared_ptr<ValueState<T>> state = std::make_shared<ValueState<T>>();
  std::exception_ptr error;
  int polls = 0;
};

TEST(Future, WaitingDrivesProgressAndRunsContinuations) {
  const auto producer = Producer<std::string>::start("abc");
  const Future<std::string> text(producer->state);
  const Future<std::size_t> length =
      text.then([](const std::string& value) { return value.size(); });
  EXPECT_FALSE(length.ready());
  EXPECT_EQ(length.get(), 3U);
  EXPECT_EQ(Future(text).get(), "abc");
  EXPECT_EQ(text.get(), "abc");
  EXPECT_EQ(length.then([](std::size_t value) { return value + 1; }).get(), 4U);
}

TEST(Future, HandsOverAMoveOnlyValue) {
  const auto producer = Producer<std::unique_ptr<int>>::start(std::make_unique<int>(7));
  EXPECT_EQ(*Future<std::unique_ptr<int>>(producer->state).get(), 7);
}

TEST(Future, ErrorsSkipContinuations) {
  const auto failing = Producer<int>::start(0, std::make_exception_ptr(IoError("full")));
  const auto working = Producer<int>::start(1);
  const std::vector futures{
      Future<int>(failing->state).then([](int) { ADD_FAILURE(); }),
      Future<int>(working->state).then([](int) { throw StateError("late"); })};
  EXPECT_THROW(wait_all(futures), IoError);
  EXPECT_THROW(futures[1].wait(), StateError);
  EXPECT_THROW(Future<void>().wait(), StateError);
}

TEST(Future, AContinuationMayHandleTheError) {
  const auto failing = Producer<int>::start(0, std::make_exception_ptr(IoError("full")));
  const auto working = Producer<int>::start(1);
  const auto text = [](int value) { return std::to_string(value); };
  const auto explain = [](const std::exception_ptr& error) { return message_of(error); };
  EXPECT_EQ(Future<int>(failing->state).then(text, explain).get(), "full");
  EXPECT_EQ(Future<int>(working->state).then(text, explain).get(), "1");
  // It does not see the errors of the function beside it, and its own pass on.
  const auto fail_again = [](const std::exception_ptr&) { throw StateError("again"); };
  const auto fail_first = [](int) { throw ArgumentError("first"); };
  EXPECT_THROW(Future<int>(working->state).then(fail_first, fail_again).wait(), ArgumentError);
  EXPECT_THROW(Future<int>(failing->state).then(fail_first, fail_again).wait(), StateError);
}

TEST(Future, WaitForGivesUpWithoutEndingTheOperation) {
  const Future<void> never(std::make_shared<ValueState<void>>());
  const auto start = Clock::now();
  EXPECT_FALSE(never.wait_for(std::chrono::milliseconds(20)));
  EXPECT_GE(Clock::now() - start, std::chrono::milliseconds(20));
  EXPECT_FALSE(never.cancel());

  const auto failing = Producer<int>::start(0, std::make_exception_ptr(IoError("full")));
  const Future<int> future(failing->state);
  EXPECT_FALSE(future.wait_for(std::chrono::seconds(0)));
  EXPECT_EQ(failing->polls, 1);
  EXPECT_TRUE(future.wait_for(std::chrono::hours(1)));
  EXPECT_THROW(future.wait(), IoError);
}

TEST(Future, WaitAnySkipsEmptyAndUnfinishedFutures) {
  const Future<void> never(std::make_shared<ValueState<void>>());
  const auto producer = Producer<int>::start(5);
  EXPECT_EQ(wait_any(never, Future<int>(), Future<int>(producer->state)), 2U);
  EXPECT_THROW(wait_any(std::vector<Future<int>>(2)), ArgumentError);
}

TEST(Future, WarnsOfAnErrorThatNobodySaw) {
  testing::internal::CaptureStderr();
  std::make_shared<ValueState<void>>()->finish(std::make_exception_ptr(IoError("disk full")));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("nobody saw: disk full"));
}

constexpr int links = 30'000;

/// Notes how deep a stack has grown, so that a test need not be long enough to overflow it.
class StackMeter {
 public:
  [[gnu::noinline]] void note() { lowest_ = std::min(lowest_, position()); }

  /// A pointer whose last copy calls `note`.
  std::shared_ptr<void> on_destruction() {
    return {this, [](StackMeter* meter) { meter->note(); }};
  }

  /// Recursion would take more than this for all links, even in an optimised build.
  bool stayed_shallow() const { return lowest_ < start_ && start_ - lowest_ < bound; }

 private:
  static constexpr std::uintptr_t bound = 400 << 10;

  static std::uintptr_t position() {
    return reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  }

  std::uintptr_t start_ = position();
  std::uintptr_t lowest_ = start_;
};

/// Each link adds one.
Future<int> long_chain(Future<int> future, StackMeter& stack) {
  for (int i = 0; i < links; ++i) {
    future = future.then([&stack, held = stack.on_destruction()](int value) {
      stack.note();
      return value + 1;
    });
  }
  return future;
}

TEST(Depth, AChainPassesAValue) {
  const auto producer = Producer<int>::start(0);
  StackMeter stack;
  Future<int> last = long_chain(Future<int>(producer->state), stack);
  EXPECT_FALSE(last.cancel());
  EXPECT_EQ(last.get(), links);
  last = {};
  EXPECT_TRUE(stack.stayed_shallow());
}

TEST(Depth, AChainPassesAnError) {
  StackMeter stack;
  const Promise<int> promise;
  const Future<int> last = long_chain(promise.future(), stack)
                               .then([](int) { return 0; },
                                     [&](const std::exception_ptr& error) -> int {
                                       stack.note();
                                       std::rethrow_exception(error);
                                     });
  promise.set_error(std::make_exception_ptr(IoError("full")));
  EXPECT_THROW(last.wait(), IoError);
  EXPECT_TRUE(stack.stayed_shallow());
}

TEST(Depth, AChainThatNeverRanIsFreed) {
  StackMeter stack;
  const auto held = std::make_shared<int>();
  static_cast<void>(
      long_chain(Future<int>(std::make_shared<ValueState<int>>()), stack).then([held](int) {}));
  EXPECT_EQ(held.use_count(), 1);
  EXPECT_TRUE(stack.stayed_shallow());
}

TEST(Depth, FuturesThatHoldEachOtherAreFreed) {
  StackMeter stack;
  const Promise<int> one;
  one.set_value(1);
  Future<int> total = one.future();
  for (int i = 1; i < links; ++i) {
    total = one.future().then(
        [total, held = stack.on_destruction()](int value) { return total.get() + value; });
  }
  EXPECT_EQ(total.get(), links);
  total = {};
  EXPECT_TRUE(stack.stayed_shallow());
}

// As a combination of many futures is built: each continuation fulfils the next promise.
TEST(Depth, PromisesFulfilEachOther) {
  StackMeter stack;
  const Promise<int> first;
  Future<int> last = first.future();
  for (int i = 0; i < links; ++i) {
    const Promise<int> next;
    static_cast<void>(last.then([&stack, next](int value) {
      stack.note();
      next.set_value(value + 1);
    }));
    last = next.future();
  }
  first.set_value(0);
  EXPECT_EQ(last.get(), links);
  EXPECT_TRUE(stack.stayed_shallow());
}

TEST(Depth, ContinuationsStartFurtherOnesAndWaitForThem) {
  const Promise<void> done;
  done.set_value();
  StackMeter stack;
  int steps = 0;
  std::function<void()> step = [&] {
    stack.note();
    if (steps < 1000) steps = done.future().then([&] { return steps; }).get();
    if (++steps < links) static_cast<void>(done.future().then([&] { step(); }));
  };
  step();
  EXPECT_EQ(steps, links);
  EXPECT_TRUE(stack.stayed_shallow());
}

// What a job leaves among its fiber's locals is freed, and the next job must allocate it again.
TEST(Depth, AFiberKeepsNothingOfItsLevels) {
  struct IdleFiber final : Fiber {
    void yield(bool /*moved*/) noexcept override {}
    void sleep() noexcept override {}
    void wake() noexcept override {}
  } fiber;
  const Promise<void> done;
  done.set_value();
  StackMeter stack;
  int steps = 0;
  std::function<void()> step = [&] {
    stack.note();
    if (++steps < links) static_cast<void>(done.future().then([&] { step(); }));
  };
  set_current_fiber(&fiber);
  step();
  set_current_fiber(nullptr);
  EXPECT_EQ(steps, links);
  EXPECT_TRUE(stack.stayed_shallow());
  EXPECT_TRUE(fiber.locals.empty());
}

TEST(Clock, CountsAGapInWhichTheThreadComputes) {
  const auto start = Clock::now();
  for (const std::clock_t begun = std::clock(); std::clock() - begun < CLOCKS_PER_SEC;) {
  }
  EXPECT_GE(Clock::now() - start, std::chrono::milliseconds(900));
}

TEST(Progress, ABusySourceDoesNotPutOffDeadlines) {
  struct Busy : Pollable {
    bool poll(PollMode poll_mode) noexcept override {
      ++polls;
      thorough |= poll_mode == PollMode::thorough;
      return true;
    }
    int polls = 0;
    bool thorough = false;
  };
  const auto busy = std::make_shared<Busy>();
  register_pollable(busy);
  wait_until([&] { return busy->thorough || busy->polls > 100000; });
  EXPECT_TRUE(busy->thorough);
}

Task inner(const bool& go) {
  co_await until([&] { return go; });
  throw IoError("inner");
}

Task outer(const bool& go, std::shared_ptr<int> held) {
  ++*held;
  co_await inner(go);
  ++*held;
}

TEST(Task, RunsOnlyWhenPolledAndPassesErrorsUp) {
  bool go = false;
  const auto steps = std::make_shared<int>(0);
  Task task = outer(go, steps);
  EXPECT_EQ(*steps, 0);
  EXPECT_FALSE(task.poll());
  const std::uint64_t before = Task::progress();
  EXPECT_FALSE(task.poll());
  EXPECT_EQ(Task::progress(), before);
  go = true;
  EXPECT_TRUE(task.poll());
  EXPECT_THROW(task.await_resume(), IoError);
  EXPECT_EQ(*steps, 1);

  go = false;
  task = outer(go, steps);
  task.poll();
  task = {};
  EXPECT_EQ(steps.use_count(), 1);
}

}  // namespace
}  // namespace cohort::detail
