#include <atomic>
#include <future>

#include <cohort/data_parallel/distributed_data_parallel.hpp>
#include <cohort/model_parallel/enable.hpp>
#include <cohort/nn/linear.hpp>

#include "core/async/fiber.hpp"
#include "model_parallel/cluster.hpp"

namespace cohort::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;

Tensor faulty(const Tensor& x) {
  return autograd::on_backward(x, [] { throw std::runtime_error("no adjoint"); });
}

IN_ALL_SETTINGS(Failures);

TEST_P(Failures, OnAnyRankReachTheCallerAndEndThePassEverywhere) {
  static constexpr Function<Tensor(Tensor, int, int)> ring{"ring"};
  const auto open_passes = std::make_shared<std::atomic<int>>(0);
  agent.define(ring, [this, open_passes](const Tensor& x, int hops, int culprit) {
    const Tensor y = hops > 1 ? agent.call(next, ring, x, hops - 1, culprit) : x;
    return autograd::on_backward(rank == culprit ? faulty(y) : y, [open_passes] {
      ++*open_passes;
      autograd::at_end_of_pass([open_passes](autograd::PassEnd) { --*open_passes; });
    });
  });
  scramble();
  agent.start();
  const Tensor x = leaf_of({1});
  const AutogradContext context(agent);
  for (int culprit = 0; culprit < size; ++culprit) {
    const Tensor y = agent.call(next, ring, x, 2 * size, culprit);
    if (culprit == rank) {
      EXPECT_REFUSED(std::runtime_error, context.backward(y), "no adjoint");
    } else {
      EXPECT_THAT(thrown_by<RemoteError>([&] { context.backward(y); }),
                  HasSubstr("backward failed on rank " + std::to_string(culprit) + ": no adjoint"));
    }
  }
  barrier(world());
  EXPECT_EQ(*open_passes, 0);
  barrier(world());
  context.backward(agent.call(next, ring, x, size, -1));
  EXPECT_EQ(context.gradient(x).item(), 1);
}

TEST_P(Failures, OfTheCallerBeforeAnyGradientLeavesEndThePass) {
  agent.start();
  const Tensor x = leaf_of({1});
  const AutogradContext context(agent);
  const Tensor y = agent.call(next, twice, x);
  EXPECT_REFUSED(std::runtime_error, context.backward(faulty(y)), "no adjoint");
  context.backward(y);
  EXPECT_EQ(context.gradient(x).item(), 2);
}

TEST_P(Failures, FollowAWriteToASavedValueThatIsNoStep) {
  agent.start();
  const TensorRef weight = share(leaf_of({3}))[next];
  const AutogradContext context(agent);
  const Tensor y = agent.call(next, multiply, weight, leaf_of({1}));
  weight.put(Values{4});
  EXPECT_REFUSED(Error, context.backward(y), "has been overwritten");
}

TEST_P(Failures, FollowAHistoryFromAnotherContext) {
  agent.start();
  Tensor y;
  {
    const AutogradContext earlier(agent);
    y = agent.call(next, twice, leaf_of({1}));
    EXPECT_REFUSED(StateError, y.backward(), "call backward on the AutogradContext");
  }
  const AutogradContext context(agent);
  EXPECT_REFUSED(StateError, context.backward(y * 2), "in another AutogradContext");
}

TEST_P(Failures, FollowAPassIntoAnotherRanksReplica) {
  REQUIRE_RANKS(2);
  constexpr Function<Tensor(Tensor)> forward{"forward"};
  const DistributedDataParallel ddp(world(), nn::Linear(1, 1));
  agent.define(forward, [&ddp](const Tensor& x) { return ddp(x); });
  agent.start();
  const AutogradContext context(agent);
  const Tensor y = agent.call(next, forward, Tensor::ones({1, 1}));
  EXPECT_REFUSED(RemoteError, context.backward(y), "a parameter of a DistributedDataParallel");
  barrier(world());
}

TEST_P(Failures, FollowBadArguments) {
  agent.start();
  const Tensor x = leaf_of({1, 2});
  EXPECT_REFUSED(StateError, context_gradient(x), "no AutogradContext is current");
  const AutogradContext context(agent);
  EXPECT_REFUSED(ArgumentError, context.backward(x), "not a single value");
  EXPECT_REFUSED(ArgumentError, context.backward(std::vector<Tensor>()), "empty");
  EXPECT_REFUSED(StateError, context.backward(Tensor::ones({})), "no history");
  EXPECT_REFUSED(ArgumentError, context.gradient(x * 2), "not a leaf");
}

TEST(Enabling, IsNeededOnEveryRankBeforeTheStart) {
  rpc::Agent agent(world());
  agent.define(twice, [](const Tensor& x) { return x * 2; });
  EXPECT_REFUSED(StateError, const AutogradContext context(agent), "enable_model_parallel");
  if (agent.rank() == 0) enable_model_parallel(agent);
  agent.start();
  if (agent.rank() != 0) {
    EXPECT_REFUSED(StateError, enable_model_parallel(agent), "before start");
  } else if (agent.size() > 1) {
    enable_model_parallel(agent);
    const AutogradContext context(agent);
    EXPECT_REFUSED(RemoteError, agent.call(1, twice, leaf_of({1})), "not enabled");
  }
  agent.shutdown();
}

TEST(Shutdown, FreesContextsAndLeavesTheirGradientsReadable) {
  std::optional<rpc::Agent> agent(std::in_place, world());
  enable_model_parallel(*agent);
  agent->define(twice, [](const Tensor& x) { return x * 2; });
  agent->start();
  const Tensor x = leaf_of({1});
  const AutogradContext context(*agent);
  const Tensor y = agent->call((agent->rank() + 1) % agent->size(), twice, x);
  context.backward(y, {.retain_graph = true});
  agent->shutdown();
  EXPECT_EQ(autograd_statistics(*agent).live_contexts, 1);
  EXPECT_REFUSED(StateError, const AutogradContext late(*agent), "shut down");
  agent.reset();
  EXPECT_EQ(context.gradient(x).item(), 2);
  EXPECT_REFUSED(StateError, context.backward(y), "shut down");
}

/// A forked child cannot run a real handler, since it may not poll.
struct PretendedHandler final : detail::Fiber {
  void yield(bool /*moved*/) noexcept override {}
  void sleep() noexcept override {}
  void wake() noexcept override {}

  void run(const std::function<void()>& body) {
    detail::set_current_fiber(this);
    body();
    locals.clear();
    detail::set_current_fiber(nullptr);
  }
};

TEST(AStrayContext, StopsTheProgramWithAnExplanation) {
  if (world().size() > 1) GTEST_SKIP() << "forks, so it needs a single rank";
  rpc::Agent agent(world(), {.mode = rpc::Mode::polled});
  enable_model_parallel(agent);
  std::optional<AutogradContext> context;
  agent.start();
  EXPECT_DEATH(PretendedHandler().run([&] { context.emplace(agent); }), "has outlived the handler");

  std::promise<void> made;
  std::promise<void> checked;
  const auto maker = std::async(std::launch::async, [&] {
    context.emplace(agent);
    made.set_value();
    checked.get_future().wait();
    context.reset();
  });
  made.get_future().wait();
  EXPECT_DEATH(context.reset(), "destroyed outside the thread or handler that made it");
  checked.set_value();
  maker.wait();
  agent.shutdown();
}

TEST(Deadline, EndsAPassThatARankHoldsUp) {
  REQUIRE_RANKS(2);
  rpc::Agent agent(world(), {.timeout = 300ms});
  enable_model_parallel(agent);
  const Promise<void> gate;
  agent.define(twice, [gate](const Tensor& x) {
    return autograd::on_backward(x * 2, [gate] { gate.future().wait(); });
  });
  agent.start();
  if (agent.rank() == 0) {
    const AutogradContext context(agent);
    const Tensor y = agent.call(1, {.timeout = 30s}, twice, leaf_of({1}));
    EXPECT_THAT(thrown_by<TimeoutError>([&] { context.backward(y); }),
                AllOf(HasSubstr("autograd"), HasSubstr("rank 1")));
  }
  barrier(world());
  gate.set_value();
  EXPECT_TRUE(eventually([&] { return autograd_statistics(agent).live_contexts == 0; }));
  agent.shutdown();
}

}  // namespace
}  // namespace cohort::test
