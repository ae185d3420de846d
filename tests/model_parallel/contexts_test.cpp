#include <atomic>
#include <thread>

#include "autograd/copy_on_write.hpp"
#include "comm/transport/mpi/process.hpp"
#include "model_parallel/cluster.hpp"

namespace cohort::test {
namespace {

using testing::ElementsAre;

/// Adds 1 to a parameter as an optimizer would.
constexpr Function<void(TensorRef)> step{"step"};

void serve_step(const TensorRef& parameter) {
  const auto locked = parameter.write();
  detail::autograd::copy_before_write({&*locked, 1});
  locked->copy_from(locked->detach() + 1);
}

IN_ALL_SETTINGS(Contexts);

TEST_P(Contexts, AreFreedOnRanksThatNestedCallsWithNoGradientsReach) {
  static constexpr Function<std::uint64_t(int)> pass_on{"pass_on"};
  agent.define(pass_on, [this](int hops) {
    return hops == 0 ? autograd_statistics(agent).live_contexts
                     : agent.call(next, pass_on, hops - 1);
  });
  agent.start();
  if (rank != 0) return;
  const AutogradContext context(agent);
  for (int hops = 0; hops <= 2 * size; ++hops) EXPECT_EQ(agent.call(next, pass_on, hops), 1);
}

TEST_P(Contexts, OutliveTheirScopeUntilTheirCallsFinish) {
  constexpr Function<double(Tensor)> late{"late"};
  const Promise<void> gate;
  agent.define(late, [this, gate](const Tensor& x) {
    gate.future().wait();
    const Tensor y = agent.call(next, twice, x);
    EXPECT_TRUE(y.requires_grad());
    return y.item();
  });
  agent.start();
  Future<double> result;
  {
    const AutogradContext context(agent);
    result = agent.call_async(next, late, leaf_of({4}));
  }
  barrier(world());
  EXPECT_TRUE(
      eventually([&] { return autograd_statistics(agent).live_contexts == (size > 1 ? 2 : 1); }));
  barrier(world());
  gate.set_value();
  EXPECT_EQ(result.get(), 8);
}

TEST_P(Contexts, AreFreedWhenCallsThatNobodyAwaitsRaceWithTheRelease) {
  static constexpr Function<void(Tensor, int)> spread{"spread"};
  const auto served = std::make_shared<std::atomic<int>>(0);
  agent.define(spread, [this, served](const Tensor& x, int hops) {
    if (hops > 0) {
      for (const int callee : {next, previous}) (void)agent.call_async(callee, spread, x, hops - 1);
    }
    ++*served;
  });
  scramble();
  agent.start();
  for (int i = 0; i < 10; ++i) {
    const AutogradContext context(agent);
    (void)agent.call_async(next, spread, leaf_of({1}), 3);
  }
  EXPECT_TRUE(eventually([&] { return *served == 10 * 15; }));
}

TEST_P(Contexts, LeaveNoMemoryBehind) {
  agent.start();
  const auto weights = share(variable({256}));
  const std::size_t before = memory_statistics().bytes_in_use;
  for (int i = 0; i < 100; ++i) {
    const AutogradContext context(agent);
    const Tensor y = agent.call(next, multiply, weights[next], weights[previous].to_here());
    if (i % 2 == 0) context.backward(sum(y));
  }
  expect_no_contexts();
  // One tensor left by every other context would come to 100 KiB.
  EXPECT_LT(memory_statistics().bytes_in_use, before + (50 << 10));
}

TEST_P(Contexts, OfManyThreadsNeverMix) {
  if (!detail::comm::mpi_is_thread_safe()) GTEST_SKIP() << "needs MPI_THREAD_MULTIPLE";
  agent.start();
  const TensorRef weight = share(leaf_of({2}))[last];
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int thread = 0; thread < 3; ++thread) {
    threads.emplace_back([&, thread] {
      for (int i = 0; i < 10; ++i) {
        const Tensor x = leaf_of({1000.0 * rank + 100 * thread + i});
        const AutogradContext context(agent);
        context.backward(agent.call(last, multiply, weight, x) + weight.to_here());
        EXPECT_EQ(context.gradient(weight).item(), x.item() + 1);
        EXPECT_EQ(context.gradient(x).item(), 2);
      }
    });
  }
}

TEST_P(Contexts, MayNestAndEndInAnyOrder) {
  agent.start();
  const Tensor x = leaf_of({1});
  std::vector<std::unique_ptr<AutogradContext>> contexts;
  std::vector<Tensor> losses;
  for (int i = 0; i < 3; ++i) {
    contexts.push_back(std::make_unique<AutogradContext>(agent));
    losses.push_back(agent.call(next, twice, x * i));
  }
  for (int i = 0; i < 3; ++i) {
    contexts[i]->backward(losses[i]);
    EXPECT_EQ(contexts[i]->gradient(x).item(), 2 * i);
    contexts[i].reset();
    EXPECT_EQ(agent.call(next, twice, x).requires_grad(), i < 2);
  }
}

TEST_P(Contexts, CanBeMadeByAHandler) {
  constexpr Function<double(double)> train{"train"};
  agent.define(train, [this](double value) {
    const Tensor x = leaf_of({value});
    const AutogradContext context(agent);
    context.backward(agent.call(agent.caller(), twice, x * x));
    return context.gradient(x).item();
  });
  agent.start();
  const AutogradContext outer(agent);
  EXPECT_EQ(agent.call(next, train, 5), 20);
}

TEST_P(Contexts, KeepTheValuesThatAStepOvertakes) {
  constexpr Function<Tensor(TensorRef, Tensor)> project{"project"};
  agent.define(step, serve_step);
  agent.define(project, [](const TensorRef& weight, const Tensor& x) {
    return matmul(transpose(weight.local_value()), x);
  });
  agent.start();
  const TensorRef weight =
      share(Tensor::from(Values{1, 2, 3, 4}, {2, 2}).set_requires_grad())[next];
  const Tensor x = leaf_of({1, 1});
  const AutogradContext first(agent);
  const Tensor early = sum(agent.call(next, project, weight, x));
  agent.call(next, step, weight);
  const AutogradContext second(agent);
  const Tensor late = sum(agent.call(next, project, weight, x));
  agent.call(next, step, weight);
  first.backward(early);
  second.backward(late);
  EXPECT_THAT(values_of(first.gradient(x)), ElementsAre(3, 7));
  EXPECT_THAT(values_of(second.gradient(x)), ElementsAre(5, 9));
  EXPECT_THAT(values_of(weight.to_here()), ElementsAre(3, 4, 5, 6));
}

TEST_P(Contexts, HoldAStepBackWhileABackwardFunctionReadsTheParameter) {
  agent.define(step, serve_step);
  agent.start();
  const TensorRef weight = agent.own(leaf_of({3}));
  const Tensor x = leaf_of({1});
  const AutogradContext context(agent);
  Future<void> stepped;
  const auto backward = [&,
                         saved = autograd::Saved(weight.local_value())](autograd::Backward& pass) {
    const Tensor& value = saved.get();
    stepped = agent.call_async(rank, step, weight);
    EXPECT_TRUE(eventually([&] { return !saved.get().is(value); }));  // The step has made its copy.
    agent.call(rank, twice, x);
    EXPECT_FALSE(stepped.ready());
    pass.give(0, value.clone());
  };
  context.backward(autograd::record("scale", x * 3, {x}, backward));
  stepped.wait();
  EXPECT_EQ(context.gradient(x).item(), 3);
  EXPECT_EQ(weight.local_value().item(), 4);
}

}  // namespace
}  // namespace cohort::test
