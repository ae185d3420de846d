#include <atomic>

#include <cohort/data_parallel/distributed_data_parallel.hpp>
#include <cohort/nn/embedding.hpp>
#include <cohort/nn/linear.hpp>

#include "model_parallel/cluster.hpp"
#include "model_parallel/random_graph.hpp"

namespace cohort::test {
namespace {

using testing::ElementsAre;

IN_ALL_SETTINGS(Gradients);

TEST_P(Gradients, OfRandomGraphsEqualThoseOfOneProcess) {
  expect_single_process_gradients(agent, 12, Device::cpu);
}

TEST_P(Gradients, OfRandomGraphsDoNotDependOnTheOrderOfMessages) {
  scramble();
  expect_single_process_gradients(agent, 6, Device::cpu);
}

TEST_P(Gradients, CollectInTheContextOnTheRankOfEachLeaf) {
  constexpr Function<Values(TensorRef)> peek{"peek"};
  agent.define(peek, [](const TensorRef& leaf) {
    return values_of(context_gradient(leaf.local_value()).values);
  });
  agent.start();
  const auto weights = share(leaf_of({2, 3}));
  const Tensor x = leaf_of({5, 7.0 + rank});
  const AutogradContext context(agent);
  context.backward(sum(agent.call(next, multiply, weights[next], x)));
  EXPECT_THAT(values_of(context.gradient(x)), ElementsAre(2, 3));
  EXPECT_THAT(values_of(context.gradient(weights[next])), ElementsAre(5, 7 + rank));
  EXPECT_THAT(agent.call(next, peek, weights[next]), ElementsAre(5, 7 + rank));
  EXPECT_FALSE(x.grad().defined());
  EXPECT_FALSE(weights[rank].local_value().grad().defined());
}

TEST_P(Gradients, AreRightWhenAResultIsLeftOutOfTheLoss) {
  agent.start();
  const auto weights = share(leaf_of({2}));
  const Tensor x = leaf_of({5});
  const AutogradContext context(agent);
  const Tensor unused = agent.call(next, multiply, weights[next], x);
  const TensorRef unread = agent.remote(previous, twice, x);
  context.backward(agent.call(next, twice, x));
  EXPECT_EQ(context.gradient(x).item(), 2);
  EXPECT_FALSE(context.gradient(weights[next]).defined());
}

TEST_P(Gradients, ThatABackwardFunctionWithholdsStayAbsent) {
  agent.start();
  const Tensor x = leaf_of({5});
  const AutogradContext context(agent);
  const Tensor y = agent.call(next, twice, x);
  context.backward(autograd::record("withhold", y.clone(), {y}, [](autograd::Backward&) {}));
  EXPECT_FALSE(context.gradient(x).defined());
}

TEST_P(Gradients, AddUpOverRootsAndRetainedPasses) {
  agent.start();
  const auto weights = share(leaf_of({3}));
  const Tensor x = leaf_of({5});
  const AutogradContext context(agent);
  const Tensor y = agent.call(next, multiply, weights[next], x);
  context.backward({y, y * y, x}, {.retain_graph = true});
  EXPECT_EQ(context.gradient(x).item(), 3 + 90 + 1);
  context.backward(y);
  EXPECT_EQ(context.gradient(x).item(), 94 + 3);
  EXPECT_EQ(context.gradient(weights[next]).item(), 5 + 150 + 5);
  EXPECT_REFUSED(Error, context.backward(y), "retain_graph");
}

TEST_P(Gradients, FollowAnswersThatComeLaterAndValuesBehindReferences) {
  constexpr Function<Tensor(Tensor)> relay{"relay"};
  constexpr Function<std::vector<Tensor>(Tensor)> powers{"powers"};
  agent.define(relay, [this](const Tensor& x) {
    return agent.call_async(next, twice, x).then([](const Tensor& y) { return y * y; });
  });
  agent.define(powers, [](const Tensor& x) { return std::vector{x, x * x, Tensor()}; });
  agent.start();
  const Tensor x = leaf_of({3});
  const AutogradContext context(agent);
  context.backward({agent.call(next, relay, x), agent.remote(previous, powers, x).to_here().at(1)});
  EXPECT_EQ(context.gradient(x).item(), 8 * 3 + 2 * 3);
}

TEST_P(Gradients, OfLargeTensorsCrossInBothDirections) {
  constexpr Function<Tensor(Tensor)> relay{"relay"};
  agent.define(relay, [this](const Tensor& x) { return agent.call(next, twice, x); });
  agent.start();
  const Tensor x = variable({300, 200});
  const AutogradContext context(agent);
  const Tensor y = agent.call(next, relay, transpose(x));
  context.backward({sum(y * y), sum(agent.call(next, relay, x))});
  EXPECT_TRUE(is_near(context.gradient(x), x * 8 + 2));
}

TEST_P(Gradients, AreNotTrackedOutsideAContextOrUnderNoGrad) {
  constexpr Function<bool()> records{"records"};
  agent.define(records, is_grad_enabled);
  agent.start();
  const auto weights = share(leaf_of({3}));
  const auto constants = share(Tensor::ones({1}));
  const Tensor x = leaf_of({5});
  EXPECT_FALSE(agent.call(next, multiply, weights[next], x).requires_grad());
  EXPECT_FALSE(weights[next].to_here().requires_grad());
  const AutogradContext context(agent);
  {
    const NoGrad no_grad;
    EXPECT_FALSE(agent.call(next, records));
    EXPECT_FALSE(agent.call(next, multiply, weights[next], x).requires_grad());
    EXPECT_FALSE(weights[next].to_here().requires_grad());
  }
  EXPECT_TRUE(agent.call(next, records));
  EXPECT_TRUE(weights[next].to_here().requires_grad());
  EXPECT_FALSE(constants[next].to_here().requires_grad());
  EXPECT_FALSE(agent.call(next, twice, x.detach()).requires_grad());
}

TEST_P(Gradients, InAContinuationFollowTheGradModeOfItsMakerNotOfItsFinisher) {
  agent.start();
  const TensorRef weight = agent.own(leaf_of({3}));
  const AutogradContext context(agent);
  const auto square = [](const Tensor& x) { return x * x; };
  std::optional<decltype(weight.write())> locked(weight.write());
  const Future<Tensor> tracked = weight.to_here_async().then(square);
  const Promise<Tensor> later;
  const Future<Tensor> also_tracked = later.future().then(square);
  const Promise<Tensor> last_of_all;
  Future<Tensor> untracked;
  {
    const NoGrad no_grad;
    untracked = last_of_all.future().then(square);
    locked.reset();
    tracked.wait();
    later.set_value(weight.local_value());
    EXPECT_FALSE(is_grad_enabled());
  }
  last_of_all.set_value(weight.local_value());
  EXPECT_FALSE(untracked.get().requires_grad());
  context.backward({tracked.get(), also_tracked.get()});
  EXPECT_EQ(context.gradient(weight).item(), 6 + 6);
}

TEST_P(Gradients, OfAValueStillToBeMadeFollowTheGradModeOfItsReader) {
  constexpr Function<std::vector<Tensor>()> make{"make"};
  agent.define(make, [] { return std::vector{leaf_of({3})}; });
  agent.start();
  const AutogradContext context(agent);
  const auto tracked = agent.remote(next, make).to_here_async();
  Future<std::vector<Tensor>> untracked;
  {
    const NoGrad no_grad;
    tracked.wait();
    untracked = agent.remote(next, make).to_here_async();
  }
  EXPECT_TRUE(tracked.get().at(0).requires_grad());
  EXPECT_FALSE(untracked.get().at(0).requires_grad());
}

TEST_P(Gradients, OfPartsGoToTheirPlaces) {
  agent.start();
  const TensorRef table = share(variable({3, 2}))[next];
  const auto gradient_of_part = [&](const rpc::Part& part) {
    const AutogradContext context(agent);
    const Tensor values = table.to_here(part);
    const Tensor weights = Tensor::arange(values.numel(), DType::float64) + 1;
    context.backward(sum(values * reshape(weights, values.shape())));
    return values_of(context.gradient(table));
  };
  EXPECT_THAT(gradient_of_part(rpc::rows({2, 0, 2})), ElementsAre(3, 4, 0, 0, 6, 8));
  EXPECT_THAT(gradient_of_part(rpc::rows(Tensor::from({1, 0}, {2, 1}))),
              ElementsAre(3, 4, 1, 2, 0, 0));
  EXPECT_THAT(gradient_of_part(rpc::rows(std::vector<int>())), ElementsAre(0, 0, 0, 0, 0, 0));
  EXPECT_THAT(gradient_of_part(rpc::slice(1, 3)), ElementsAre(0, 0, 1, 2, 3, 4));
  EXPECT_THAT(gradient_of_part(rpc::slice(-1, 1, 2)), ElementsAre(0, 1, 0, 2, 0, 3));
  EXPECT_THAT(gradient_of_part(rpc::element(3)), ElementsAre(0, 0, 0, 1, 0, 0));
}

TEST_P(Gradients, OfATableHoldOnlyTheTouchedRows) {
  constexpr Function<Tensor(Tensor)> look_up{"look_up"};
  constexpr Function<Gradient()> stored{"stored"};
  const nn::Embedding table(10000, 2, {.sparse = true});
  agent.define(look_up, [table](const Tensor& indices) { return table(indices); });
  agent.define(stored, [table] { return context_gradient(table.weight()); });
  const auto tables = share(table.weight());
  agent.start();
  const AutogradContext context(agent);
  context.backward({sum(agent.call(next, look_up, Tensor::from({9000, 7}))),
                    sum(tables[next].to_here(rpc::rows({7, 20, 7})))});
  const Gradient gradient = agent.call(next, stored);
  EXPECT_THAT(values_of(gradient.rows), ElementsAre(7, 20, 9000));
  EXPECT_THAT(values_of(gradient.values), ElementsAre(3, 3, 1, 1, 1, 1));
}

// There are 2^30 paths from the loss to the leaf.
TEST_P(Gradients, OfChainedDiamondsCostTimeInProportion) {
  constexpr Function<Tensor(Tensor)> half{"half"};
  constexpr int diamonds = 30;
  const auto visits = std::make_shared<std::atomic<int>>(0);
  agent.define(half, [visits](const Tensor& x) {
    return autograd::on_backward(x * 0.5, [visits] { ++*visits; });
  });
  agent.start();
  std::optional<AutogradContext> context;
  const Tensor x = leaf_of({1});
  Tensor y = x;
  if (rank == 0) {
    context.emplace(agent);
    for (int i = 0; i < diamonds; ++i) y = agent.call(next, half, y) + agent.call(last, half, y);
  }
  barrier(world());
  const std::uint64_t before = agent.statistics().messages_sent;
  barrier(world());
  if (rank == 0) {
    context->backward(y);
    EXPECT_EQ(context->gradient(x).item(), 1);
  }
  barrier(world());
  const AutogradStatistics counts = autograd_statistics(agent);
  std::vector<std::uint64_t> totals{static_cast<std::uint64_t>(*visits), counts.edges_marked,
                                    counts.edges_crossed,
                                    agent.statistics().messages_sent - before};
  all_reduce(world(), totals);
  EXPECT_THAT(totals,
              ElementsAre(2 * diamonds, 4 * diamonds, 4 * diamonds, testing::Le(8 * diamonds + 4)));
}

TEST_P(Gradients, OfOneRemoteCallTakeTwoRoundTrips) {
  REQUIRE_RANKS(2);
  agent.start();
  if (rank != 0) return;
  const AutogradContext context(agent);
  const Tensor y = agent.call(1, twice, leaf_of({1}));
  const std::uint64_t before = agent.statistics().messages_sent;
  context.backward(y);
  EXPECT_EQ(agent.statistics().messages_sent - before, 2);
}

TEST_P(Gradients, OfPartsCostTheirOwnSize) {
  constexpr int side = 200;
  constexpr Function<Tensor(TensorRef)> plus_one{"plus_one"};
  agent.define(plus_one, [](const TensorRef& x) { return x.local_value() + 1; });
  agent.start();
  const TensorRef table = share(Tensor::ones({side, side}).set_requires_grad())[last];
  const Tensor numbers = Tensor::arange(side, DType::float32);

  // A whole table for each part would be `side` tables.
  const auto check = [&](const std::function<rpc::Part(int)>& part, const Tensor& expected,
                         bool a_pass_each, bool of_a_result) {
    barrier(world());
    const std::size_t before = memory_statistics().bytes_allocated;
    Tensor gradient;
    if (rank == 0) {
      const AutogradContext context(agent);
      const TensorRef source = of_a_result ? agent.remote(last, plus_one, table) : table;
      std::vector<Tensor> losses(side);
      for (int i = 0; i < side; ++i) losses[i] = sum(source.to_here(part(i))) * i;
      if (a_pass_each) {
        for (const Tensor& loss : losses) context.backward(loss);
      } else {
        context.backward(losses);
      }
      gradient = context.gradient(table);
    }
    barrier(world());
    EXPECT_LT(memory_statistics().bytes_allocated - before, sizeof(float) * 40 * side * side);
    barrier(world());
    if (rank == 0) {
      EXPECT_EQ(values_of(gradient), values_of(Tensor::ones({side, side}) * expected));
    }
  };
  const auto column = [](int i) { return rpc::slice(1, i, i + 1); };
  const auto row = [](int i) { return rpc::rows({i}); };
  for (const auto& [a_pass_each, of_a_result] :
       {std::pair(false, false), {true, false}, {false, true}}) {
    check(column, numbers, a_pass_each, of_a_result);
    check(row, reshape(numbers, {side, 1}), a_pass_each, of_a_result);
  }
}

TEST_P(Gradients, OfOverlappingPartsHaveTheSameBitsInAnyOrder) {
  scramble();
  agent.start();
  const TensorRef table = share(Tensor::ones({3, 40}).set_requires_grad())[last];
  Values first;
  for (int run = 0; run < 4; ++run) {
    const AutogradContext context(agent);
    for (const int reads : {1, 2, 2, 9}) {
      Tensor loss = Tensor::zeros({});
      for (int i = 0; i < reads; ++i) {
        const rpc::Part part = i == 4 ? rpc::element(3) : rpc::slice(1, i % 3, 4 + i);
        loss = loss + sum(agent.call(i % size, twice, table.to_here(part))) / (3 + 7 * i + reads);
      }
      context.backward(loss);
    }
    const Values gradient = values_of(context.gradient(table));
    if (run == 0) first = gradient;
    EXPECT_EQ(gradient, first);
  }
  EXPECT_NEAR(first[11], 2.0 / (3 + 7 * 8 + 9), 1e-6);
}

TEST_P(Gradients, OfAVeryLongChainNeedNoDeepStack) {
  constexpr Function<Tensor(Tensor)> chain{"chain"};
  agent.define(chain, [](Tensor x) {
    for (int i = 0; i < 20000; ++i) x = x + 1;
    return x;
  });
  agent.start();
  if (rank != 0) return;
  const Tensor x = leaf_of({1});
  const AutogradContext context(agent);
  Tensor y = agent.call(last, chain, x);
  for (int i = 0; i < 150; ++i) y = agent.call(i % size, twice, y) / 2;
  context.backward(y);
  EXPECT_EQ(context.gradient(x).item(), 1);
}

TEST_P(Gradients, OfReplicatedParametersAreReducedInTheSamePass) {
  agent.start();
  const TensorRef table = share(Tensor::arange(size, DType::float32).set_requires_grad())[last];
  const nn::Linear dense(1, 1);
  dense.weight().fill(3);
  const DistributedDataParallel ddp(world(), dense);
  for (int step = 0; step < 3; ++step) {
    set_gradient(dense.weight(), {});
    const AutogradContext context(agent);
    const Tensor looked_up = reshape(table.to_here(rpc::rows({rank})), {1, 1});
    // The gradient gets back to the replica through another rank.
    context.backward(agent.call(next, twice, ddp(looked_up)));
    EXPECT_FLOAT_EQ(dense.weight().grad().item<float>(), static_cast<float>(size - 1));
    EXPECT_TRUE(is_near(context.gradient(dense.weight()), dense.weight().grad()));
    Values expected(size);
    expected[rank] = 6;
    EXPECT_EQ(values_of(context.gradient(table)), expected);
  }
}

}  // namespace
}  // namespace cohort::test
