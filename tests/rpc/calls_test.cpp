#include <map>
#include <numeric>

#include "rpc/agents.hpp"
#include "rpc/engine.hpp"

namespace cohort::test {
namespace {

IN_BOTH_MODES(Calls);

struct Order {
  std::string item;
  std::map<int, double> prices;
};

/// Its `load` looks at the array, which must therefore have arrived first.
struct Summed {
  std::vector<std::int64_t> values;
  std::int64_t sum = 0;

  void save(serial::Encoder& out) const { out(values); }
  void load(serial::Decoder& in) {
    in(values);
    sum = std::accumulate(values.begin(), values.end(), std::int64_t{0});
  }
};

constexpr Function<Tensor(Tensor)> echo{"echo"};

TEST_P(Calls, ReachEveryRankAndOneself) {
  constexpr Function<std::pair<int, int>()> who{"who"};
  agent.define(who, [&] { return std::pair(agent.caller(), rank); });
  agent.start();
  for (int callee = 0; callee < size; ++callee) {
    EXPECT_EQ(agent.call(callee, add, rank, 10 * callee), rank + 10 * callee);
    EXPECT_EQ(agent.call_async(callee, who).get(), std::pair(rank, callee));
  }
  agent.shutdown();
  const rpc::AgentStatistics counts = agent.statistics();
  EXPECT_EQ(counts.calls_made, 2U * size);
  EXPECT_EQ(counts.calls_served, 2U * size);
  EXPECT_EQ(counts.calls_pending, 0U);
}

TEST_P(Calls, TakeAnyEncodableTypes) {
  constexpr Function<std::unique_ptr<Order>(const Order&, std::unique_ptr<int>)> reprice{"reprice"};
  constexpr Function<void(std::string)> note{"note"};
  std::string noted;
  agent.define(reprice, [](Order order, std::unique_ptr<int> factor) {
    for (auto& [count, price] : order.prices) price *= *factor;
    return std::make_unique<Order>(std::move(order));
  });
  agent.define(note, [&](const std::string& text) { noted = text; });
  agent.start();
  const auto order =
      agent.call_async(next, reprice, {"nails", {{10, 1.5}}}, std::make_unique<int>(3)).get();
  EXPECT_EQ(order->item, "nails");
  EXPECT_EQ(order->prices.at(10), 4.5);
  agent.call(next, note, "hello");
  agent.shutdown();
  EXPECT_EQ(noted, "hello");
}

TEST_P(Calls, GoToNamesAndOwners) {
  struct Owned {
    int owner() const { return place; }
    int place;
  };
  constexpr Function<std::string()> name{"name"};
  Agent named(world(), {.name = rank == last ? "server" : "", .mode = GetParam()});
  named.define(name, [&] { return named.name(); });
  named.start();
  EXPECT_EQ(named.call("server", name), "server");
  EXPECT_EQ(named.call(Owned{last}, name), "server");
  EXPECT_EQ(named.rank_of("server"), last);
  if (size > 1) {
    EXPECT_EQ(named.call(std::string("worker0"), name), "worker0");
  }
  named.shutdown();
}

TEST_P(Calls, MadeBeforeTheCalleeStartsAreServedThen) {
  REQUIRE_RANKS(2);
  constexpr Function<int()> late{"late"};
  Future<int> early;
  if (rank == 0) {
    agent.start();
    early = agent.call_async(1, late);
  }
  barrier(world());
  if (rank == 1) {
    poll();
    agent.define(late, [] { return 7; });
    agent.start();
  }
  if (rank == 0) {
    EXPECT_EQ(early.get(), 7);
  }
  agent.shutdown();
}

TEST_P(Calls, GiveFuturesThatChainAndJoin) {
  agent.start();
  std::vector<Future<int>> futures;
  futures.reserve(20);
  for (int i = 0; i < 20; ++i) {
    futures.push_back(agent.call_async(i % size, add, i, 1).then([&](int sum) {
      return agent.call(next, add, sum, 100);
    }));
  }
  wait_all(futures);
  for (int i = 0; i < 20; ++i) EXPECT_EQ(futures[i].get(), i + 101);
  agent.shutdown();
}

TEST_P(Calls, CarryTensorsAndStreamsOfEverySize) {
  constexpr Function<std::vector<std::string>(std::vector<std::string>)> words{"words"};
  agent.define(echo, [](Tensor tensor) { return tensor; });
  agent.define(words, [](std::vector<std::string> list) { return list; });
  agent.start();
  for (const std::int64_t count : {0, 1, 1000, 8191, 8192, 300'000}) {
    const Tensor sent = Tensor::randn({count});
    EXPECT_EQ(agent.call(next, echo, sent).to_vector<float>(), sent.to_vector<float>());
  }
  std::vector<std::string> list(3000);
  for (std::size_t i = 0; i < list.size(); ++i) list[i].assign(i % 300, static_cast<char>(i));
  EXPECT_EQ(agent.call(next, words, list), list);
  agent.shutdown();
}

TEST_P(Calls, FetchLargeArraysBeforeALoadFunctionRuns) {
  constexpr Function<Summed(Summed)> check{"check"};
  agent.define(check, [](Summed summed) {
    summed.values.push_back(summed.sum);
    return summed;
  });
  agent.start();
  EXPECT_EQ(agent.call(next, check, {std::vector<std::int64_t>(20'000, 3)}).sum, 120'000);
  agent.shutdown();
}

TEST_P(Calls, CopyNoLargeTensor) {
  constexpr std::size_t bytes = 4 << 20;
  constexpr Function<Tensor(Tensor, std::size_t)> weigh{"weigh"};
  const std::size_t before = memory_statistics().bytes_in_use;
  agent.define(weigh, [&](Tensor tensor, std::size_t tensors) {
    EXPECT_LT(memory_statistics().bytes_in_use - before, tensors * bytes + bytes / 2);
    return tensor;
  });
  agent.start();
  if (rank == 0) {
    release_cached_memory();
    const std::size_t allocations = memory_statistics().system_allocations;
    Tensor tensor = Tensor::empty({bytes / 4});
    std::memset(tensor.mutable_view().data(), 0, bytes);
    const Tensor result = agent.call(last, weigh, tensor, size == 1 ? 2 : 1);
    // The argument and the result, and on one rank the callee's tensor too.
    EXPECT_EQ(memory_statistics().system_allocations - allocations, size == 1 ? 3U : 2U);
  }
  agent.shutdown();
}

TEST_P(Calls, ThatAreAsynchronousSendTheArgumentsAsTheyWere) {
  agent.define(echo, [](Tensor tensor) { return tensor; });
  agent.start();
  const Tensor tensor = Tensor::ones({50'000});
  const Future<Tensor> result = agent.call_async(next, echo, tensor);
  std::memset(tensor.mutable_view().data(), 0, 200'000);
  EXPECT_EQ(result.get().to_vector<float>(), std::vector<float>(50'000, 1));
  agent.shutdown();
}

TEST_P(Calls, ComeFromManyThreads) {
  int level = 0;
  MPI_Query_thread(&level);
  if (level < MPI_THREAD_SERIALIZED) GTEST_SKIP() << "needs threads";
  constexpr Function<void()> count{"count"};
  int counted = 0;  // No lock: handlers run one at a time.
  agent.define(count, [&] { ++counted; });
  agent.start();
  {
    std::vector<std::jthread> threads(3);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 50; ++i) {
          const Future<void> counting = agent.call_async(next, count);
          EXPECT_EQ(agent.call(i % size, add, i, 1), i + 1);
          counting.wait();
        }
      });
    }
  }
  agent.shutdown();
  EXPECT_EQ(counted, 150);
}

TEST_P(Calls, SurviveDelaysAndReordering) {
  constexpr Function<std::vector<int>(std::vector<int>, int)> relay{"relay"};
  agent.define(relay, [&](std::vector<int> values, int hops) {
    values.push_back(hops);
    return hops == 0 ? values : agent.call(next, relay, values, hops - 1);
  });
  engine_of(agent)->scramble(rank, 1ms);
  agent.start();
  std::vector<Future<std::vector<int>>> futures(40);
  for (int i = 0; i < 40; ++i) {
    futures[i] = agent.call_async(i % size, relay, std::vector(i * 300, i), 2);
  }
  for (int i = 0; i < 40; ++i) {
    std::vector expected(i * 300, i);
    expected.insert(expected.end(), {2, 1, 0});
    EXPECT_EQ(futures[i].get(), expected);
  }
  agent.shutdown();
}

}  // namespace
}  // namespace cohort::test
