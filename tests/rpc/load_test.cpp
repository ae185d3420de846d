#include "rpc/agents.hpp"
#include "rpc/engine.hpp"

namespace cohort::test {
namespace {

IN_BOTH_MODES(Load);

TEST_P(Load, CallsAreBatchedWhenTheyPileUp) {
  REQUIRE_RANKS(2);
  constexpr int count = 4000;  // More than a ring holds.
  engine_of(agent)->set_burst_gap(1h);
  std::vector<Future<int>> sums;
  if (rank == 0) {
    agent.start();
    for (int i = 0; i < count; ++i) sums.push_back(agent.call_async(last, add, i, 1));
  }
  barrier(world());
  agent.shutdown();
  for (int i = 0; i < std::ssize(sums); ++i) ASSERT_EQ(sums[i].get(), i + 1);
  std::array sent{agent.statistics().messages_sent, agent.statistics().packets_sent};
  all_reduce(world(), sent);
  EXPECT_EQ(sent[0], 2U * count);
  EXPECT_LT(sent[1], sent[0]);
}

TEST_P(Load, RanksThatFloodEachOtherStayWithinTheirLimits) {
  constexpr Function<int(std::vector<char>)> bounce{"bounce"};
  constexpr std::size_t most_calls = 8;
  Agent narrow(world(),
               {.mode = GetParam(), .max_pending_calls = most_calls, .max_pending_bytes = 100'000});
  std::size_t inside = 0;
  std::size_t bytes_inside = 0;
  narrow.define(add, std::plus());
  narrow.define(bounce, [&](const std::vector<char>& bulk) {
    EXPECT_LE(++inside, most_calls);
    EXPECT_LT(bytes_inside, 100'000U);
    bytes_inside += bulk.size();
    const int sum = narrow.call(narrow.caller(), add, 1, 1);  // Back, against a full window.
    bytes_inside -= bulk.size();
    --inside;
    return sum;
  });
  narrow.start();
  std::vector<Future<int>> sums(300);
  for (std::size_t i = 0; i < sums.size(); ++i) {
    sums[i] = narrow.call_async(next, bounce, std::vector<char>(i < 250 ? 10 : 40'000));
  }
  for (const Future<int>& sum : sums) EXPECT_EQ(sum.get(), 2);
  narrow.shutdown();
}

TEST_P(Load, ACalleeThatNeverCatchesUpGivesATimeout) {
  constexpr Function<void()> stall{"stall"};
  Agent narrow(world(), {.mode = GetParam(), .max_pending_calls = 2});
  const Promise<void> go;
  narrow.define(stall, [&] { return go.future(); });
  narrow.start();
  const std::array stalled{narrow.call_async(next, stall), narrow.call_async(next, stall)};
  EXPECT_THAT(thrown_by<TimeoutError>([&] { narrow.call(next, {.timeout = 5ms}, stall); }),
              HasSubstr("max_pending_calls"));
  EXPECT_EQ(narrow.statistics().calls_held_back, 1U);
  EXPECT_EQ(narrow.statistics().calls_pending, 2U);
  barrier(world());
  go.set_value();
  wait_all(stalled);
  narrow.shutdown();
}

TEST_P(Load, CallsThatTimeOutMakeRoom) {
  constexpr Function<void()> stall{"stall"};
  Agent narrow(world(), {.mode = GetParam(), .max_pending_calls = 2});
  const Promise<void> go;
  narrow.define(stall, [&] { return go.future(); });
  narrow.start();
  for (int i = 0; i < 5; ++i) {
    EXPECT_THAT(thrown_by<TimeoutError>([&] { narrow.call(next, {.timeout = 5ms}, stall); }),
                HasSubstr("has not answered"));
  }
  wait_until([&] { return narrow.statistics().calls_pending == 0; });
  barrier(world());
  go.set_value();
  narrow.shutdown();
}

TEST(Backlog, StaysBoundedAfterAnotherRankAborts) {
  REQUIRE_RANKS(2);
  constexpr Function<std::vector<char>()> fetch{"fetch"};
  constexpr std::size_t bytes = 100'000;
  std::optional<Agent> narrow;
  narrow.emplace(world(),
                 rpc::AgentOptions{.mode = rpc::Mode::polled, .max_pending_bytes = 4 * bytes});
  int ahead = 0;
  int most_ahead = 0;
  narrow->define(fetch, [&] {
    most_ahead = std::max(most_ahead, ++ahead);
    return std::vector<char>(bytes);
  });
  narrow->start();
  if (me() == 1) narrow.reset();
  barrier(world());
  if (me() == 0) {
    EXPECT_THROW(narrow->call(1, fetch), RemoteError);
    std::vector<Future<void>> calls(100);
    for (auto& call : calls)
      call = narrow->call_async(0, fetch).then([&](const auto&) { --ahead; });
    wait_all(calls);
    EXPECT_LE(most_ahead, 10);
  }
  barrier(world());
  if (narrow) {
    EXPECT_THROW(narrow->shutdown(), RemoteError);
  }
  barrier(world());
}

TEST(Backlog, RepliesWaitForSlowContinuations) {
  constexpr Function<std::vector<char>()> fetch{"fetch"};
  constexpr int count = 200;
  constexpr std::size_t reply_bytes = 100'000;
  // A call to oneself shows both ends: four replies may wait with the callee, and four here.
  Agent narrow(world(), {.mode = rpc::Mode::polled, .max_pending_bytes = 4 * reply_bytes});
  int made = 0;
  int continued = 0;
  int most_ahead = 0;
  narrow.define(fetch, [&] {
    most_ahead = std::max(most_ahead, ++made - continued);
    return std::vector<char>(reply_bytes);
  });
  narrow.start();
  std::vector<Future<void>> calls;
  calls.reserve(count);
  for (int i = 0; i < count; ++i) {
    calls.push_back(narrow.call_async(me(), fetch).then([&](const auto&) { ++continued; }));
  }
  wait_all(calls);
  EXPECT_EQ(continued, count);
  EXPECT_LE(most_ahead, 10);
  narrow.shutdown();
}

TEST(Backlog, CallsFromContinuationsWaitForRoomAndHoldUpTheReplies) {
  constexpr Function<std::vector<char>()> fetch{"fetch"};
  constexpr Function<void(std::vector<char>)> store{"store"};
  constexpr int count = 100;
  constexpr std::size_t bytes = 100'000;
  Agent narrow(world(), {.mode = rpc::Mode::polled, .max_pending_bytes = 4 * bytes});
  const Promise<void> go;
  int fetched = 0;
  int stored = 0;
  narrow.define(fetch, [&] {
    ++fetched;
    return std::vector<char>(bytes);
  });
  narrow.define(store, [&](const std::vector<char>&) {
    ++stored;
    return go.future();
  });
  narrow.start();
  std::vector<Future<Future<void>>> calls;
  calls.reserve(count);
  for (int i = 0; i < count; ++i) {
    calls.push_back(narrow.call_async(me(), fetch).then([&](const std::vector<char>& values) {
      return narrow.call_async(me(), store, values);
    }));
  }
  wait_until([&] { return stored == 4; });
  EXPECT_FALSE(calls.back().wait_for(100ms));
  EXPECT_EQ(stored, 4);
  EXPECT_LE(fetched, 14);
  go.set_value();
  for (const auto& call : calls) call.get().wait();
  EXPECT_EQ(stored, count);
  narrow.shutdown();
}

TEST(Backlog, DoesNotHoldBackAResultThatLaterHandlersWaitFor) {
  constexpr Function<std::vector<char>()> fetch{"fetch"};
  constexpr Function<int()> make{"make"};
  constexpr Function<int(rpc::RRef<int>, std::vector<char>)> store{"store"};
  constexpr std::size_t bytes = 100'000;
  Agent narrow(world(), {.mode = rpc::Mode::polled, .max_pending_bytes = 2 * bytes});
  narrow.define(fetch, [&] { return std::vector<char>(bytes); });
  narrow.define(make, [] { return 7; });
  narrow.define(
      store, [](const rpc::RRef<int>& table, const std::vector<char>&) { return table.to_here(); });
  narrow.start();
  {
    std::vector<Future<std::vector<char>>> fetched(16);
    for (auto& values : fetched) values = narrow.call_async(me(), fetch);
    const rpc::RRef<int> table = narrow.remote(me(), make);
    std::vector<Future<int>> stored;
    stored.reserve(fetched.size());
    for (auto& call : fetched) {
      stored.push_back(call.then([&](const std::vector<char>& values) {
        return narrow.call(me(), {.timeout = 20s}, store, table, values);
      }));
    }
    for (const auto& call : stored) EXPECT_EQ(call.get(), 7);
  }
  narrow.shutdown();
}

TEST(Backlog, RestartsTheAgentsTimeoutForTheCalleeThatItHeldUp) {
  detail::rpc::CallTable table(2, {}, 0);
  const auto open_overdue = [&](int callee, bool has_own_timeout) {
    detail::rpc::OpenCall call{};
    call.state = std::make_shared<detail::ValueState<int>>();
    call.callee = callee;
    call.has_own_timeout = has_own_timeout;
    call.timeout = 1h;
    call.deadline = detail::Clock::now();
    return table.open(std::move(call), 0, "fetch", {});
  };
  const std::uint64_t held_up = open_overdue(0, false);
  open_overdue(0, true);
  open_overdue(1, false);
  table.note_resumed_reply(0);
  EXPECT_EQ(table.find_overdue().expired.size(), 2U);
  EXPECT_NE(table.find(held_up)->state, nullptr);
  table.close_all();
}

TEST_P(Load, MessagesOutrunTheRingAndStraddlePackets) {
  constexpr Function<std::size_t(std::string)> measure{"measure"};
  agent.define(measure, [](const std::string& text) { return text.find_first_not_of('x'); });
  agent.start();
  std::vector<Future<std::size_t>> lengths(600);
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    lengths[i] = agent.call_async(0, measure, std::string(i * 7, 'x') + "y");
  }
  for (std::size_t i = 0; i < lengths.size(); ++i) ASSERT_EQ(lengths[i].get(), i * 7);
  agent.shutdown();
}

TEST(Crowd, TenThousandHandlersWaitForTheLast) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "the sanitizer cannot follow so many stacks";
#endif
  if (world().size() > 1) GTEST_SKIP() << "one rank stands for all the callers";
  constexpr int count = 10'000;
  constexpr Function<void()> arrive{"arrive"};
  const Promise<void> everyone;
  int arrived = 0;
  Agent agent(world(), {.timeout = 20s, .max_pending_calls = count});
  agent.define(arrive,
               [&] { ++arrived == count ? everyone.set_value() : everyone.future().wait(); });
  agent.start();
  std::vector<Future<void>> calls;
  calls.reserve(count);
  for (int i = 0; i < count; ++i) calls.push_back(agent.call_async(0, arrive));
  wait_all(calls);
  EXPECT_EQ(arrived, count);
  agent.shutdown();
}

}  // namespace
}  // namespace cohort::test
