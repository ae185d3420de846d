#include "rpc/agents.hpp"
#include "rpc/engine.hpp"

namespace cohort::test {
namespace {

IN_BOTH_MODES(Shutdown);

TEST_P(Shutdown, WaitsForCallsThatNobodyWaitsFor) {
  constexpr Function<void(int)> spread{"spread"};
  int served = 0;
  agent.define(spread, [&](int depth) {
    ++served;
    if (depth == 0) return;
    (void)agent.call_async(next, spread, depth - 1);
    (void)agent.call_async(rank, add, depth, -1).then([&](int less) {
      agent.call((rank + less) % size, spread, less);
    });
  });
  engine_of(agent)->scramble(rank, 300us);
  agent.start();
  if (rank == 0) (void)agent.call_async(last, spread, 6);
  agent.shutdown();
  all_reduce(world(), served);
  EXPECT_EQ(served, 127);
}

TEST_P(Shutdown, WaitsForOneWayNotices) {
  constexpr Function<void(int)> pass{"pass"};
  int passed = 0;
  agent.define(pass, [&](int hops) {
    ++passed;
    if (hops > 1) detail::calls::post(*engine_of(agent), next, pass, hops - 1);
  });
  engine_of(agent)->scramble(rank, 300us);
  agent.start();
  detail::calls::post(*engine_of(agent), next, pass, 30);
  agent.shutdown();
  EXPECT_EQ(passed, 30);
  detail::calls::post(*engine_of(agent), next, pass, 1);
}

TEST_P(Shutdown, HasNoDeadlineByDefault) {
  Agent hasty(world(), {.mode = GetParam(), .timeout = 1ms});
  hasty.define(add, std::plus());
  hasty.start();
  if (rank == 0) {
    std::this_thread::sleep_for(100ms);
    EXPECT_EQ(hasty.call(last, {.timeout = no_timeout}, add, 1, 2), 3);
  }
  hasty.shutdown();
}

TEST_P(Shutdown, DestroysHandlersAndLetsAnotherAgentFollow) {
  for (int round = 0; round < 5; ++round) {
    Agent fresh(world(), {.mode = GetParam()});
    const auto offset = std::make_shared<int>(round);
    fresh.define(add, [offset](int a, int b) { return a + b + *offset; });
    fresh.start();
    const Future<int> sum = fresh.call_async(next, add, 1, 2);
    fresh.shutdown();
    EXPECT_TRUE(sum.ready());
    EXPECT_EQ(sum.get(), 3 + round);
    EXPECT_EQ(offset.use_count(), 1);
  }
}

TEST_P(Shutdown, LeavesAnAgentOnAnotherGroupServing) {
  constexpr Function<int()> ask{"ask"};
  const Group half = world().split(rank % 2);
  Agent side(half, {.mode = GetParam()});
  side.define(ask, [&] { return agent.call(0, add, rank, 100); });
  agent.start();
  side.start();
  EXPECT_EQ(side.call(0, ask), rank % 2 + 100);
  side.shutdown();
  EXPECT_EQ(agent.call(next, add, 1, 2), 3);
  agent.shutdown();
}

TEST_P(Shutdown, ThatARankSkipsIsAnErrorOnTheOthers) {
  REQUIRE_RANKS(2);
  constexpr Function<void()> stall{"stall"};
  const Promise<void> never;
  std::atomic<int> stalled = 0;
  const std::string blame = "rank " + std::to_string(last) + " has destroyed its agent";
  try {
    Agent doomed(world(), {.mode = GetParam()});
    doomed.define(stall, [&] {
      ++stalled;
      never.future().wait();
    });
    doomed.start();
    if (rank == last) {
      wait_until([&] { return stalled == last; });
      throw std::runtime_error("a failure");
    }
    EXPECT_THAT(thrown_by<RemoteError>([&] { doomed.call(last, stall); }), HasSubstr(blame));
    EXPECT_THAT(thrown_by<RemoteError>([&] { doomed.call(last, add, 1, 2); }), HasSubstr(blame));
    EXPECT_THAT(thrown_by<RemoteError>([&] { doomed.shutdown(); }), HasSubstr(blame));
  } catch (const std::runtime_error& error) {
    EXPECT_STREQ(error.what(), "a failure");
  }
  barrier(world());
}

TEST_P(Shutdown, WithATimeoutEndsTheAgentAndTellsTheOthers) {
  if (size == 1) GTEST_SKIP() << "needs a rank that is late";
  Agent hasty(world(), {.mode = GetParam()});
  hasty.start();
  EXPECT_THROW(hasty.shutdown({.timeout = 0s}), ArgumentError);
  if (rank == 0) {
    EXPECT_THAT(thrown_by<TimeoutError>([&] { hasty.shutdown({.timeout = 50ms}); }),
                HasSubstr("shutdown: after 50 ms, some rank has not called it"));
    EXPECT_THROW(hasty.call(0, add, 1, 2), StateError);
  }
  barrier(world());
  if (rank != 0) {
    EXPECT_THAT(thrown_by<RemoteError>([&] { hasty.shutdown(); }), HasSubstr("timed out in it"));
  }
  barrier(world());
}

TEST_P(Shutdown, WaitsForAnAnswerThatTheCallerHasGivenUpOn) {
  constexpr Function<void()> later{"later"};
  std::atomic<bool> answered = false;
  std::jthread worker;
  agent.define(later, [&] {
    const Promise<void> promise;
    worker = std::jthread([&answered, promise] {
      std::this_thread::sleep_for(100ms);
      answered = true;
      promise.set_value();
    });
    return promise.future();
  });
  agent.start();
  agent.call_async(next, {.timeout = 1ms}, later)
      .then([] {}, [](const std::exception_ptr&) {})
      .wait();
  agent.shutdown();
  EXPECT_TRUE(answered);
}

}  // namespace
}  // namespace cohort::test
