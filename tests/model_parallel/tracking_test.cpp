// Ordinary slips around a context. Each gives the right gradient or an error, never a smaller one.

#include <array>
#include <atomic>
#include <future>

#include <cohort/data_parallel/distributed_data_parallel.hpp>
#include <cohort/differentiable/collectives.hpp>
#include <cohort/model_parallel/enable.hpp>
#include <cohort/nn/nn.hpp>
#include <cohort/optim/clip.hpp>
#include <cohort/optim/sgd.hpp>

#include "comm/transport/mpi/process.hpp"
#include "model_parallel/cluster.hpp"

namespace cohort::test {
namespace {

using testing::ElementsAre;

template <class Body>
auto on_another_thread(Body body) {
  Promise<void> done;
  auto result = std::async(std::launch::async, [&] {
    const std::shared_ptr<void> signal(nullptr, [&](void* /*null*/) { done.set_value(); });
    return body();
  });
  done.future().wait();  // Unlike `get`, this serves calls meanwhile.
  return result.get();
}

IN_ALL_SETTINGS(Tracking);

TEST_P(Tracking, FollowsATensorThatRequiresAGradientOnlyAfterItsReferenceIsMade) {
  agent.start();
  const Tensor plain = Tensor::from(Values{1, 2});
  const Tensor frozen = leaf_of({1, 2}).set_requires_grad(false);
  const Tensor strided = transpose(Tensor::from(Values{1, 2, 3, 4}, {2, 2}));
  for (const Tensor& own : {plain, frozen, strided}) {
    const TensorRef weight = share(own)[next];
    const AutogradContext context(agent);
    EXPECT_FALSE(weight.to_here().requires_grad());
    const std::uint64_t version = own.storage()->version();
    barrier(world());
    own.set_requires_grad();
    barrier(world());
    context.backward(sum(weight.to_here()) + sum(weight.to_here_async(rpc::element(1)).get()));
    Values expected(own.numel(), 1);
    expected[1] = 2;
    EXPECT_EQ(values_of(context.gradient(weight)), expected);
    EXPECT_EQ(own.storage()->version(), version);
  }
}

TEST_P(Tracking, FollowsAReadThatBeganBeforeTheContext) {
  agent.start();
  const TensorRef weight = share(leaf_of({3, 4}))[next];
  const Future<Tensor> whole = weight.to_here_async();
  const Future<Tensor> part = weight.to_here_async(rpc::element(1));
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the future gets a new handle.
  const Tensor snapshot = whole.get();
  const Future<Tensor> constant = [&] {
    const NoGrad no_grad;
    return weight.to_here_async();
  }();
  const AutogradContext context(agent);
  context.backward(sum(whole.get() * snapshot + constant.get()) + 10 * part.get());
  EXPECT_THAT(values_of(context.gradient(weight)), ElementsAre(3, 14));
  EXPECT_FALSE(snapshot.requires_grad());
}

TEST_P(Tracking, RefusesOtherResultsThatLostTheirHistoryBeforeTheContext) {
  agent.start();
  const TensorRef weight = share(leaf_of({3}))[next];
  const auto listed = all_gather_object(world(), agent.own(std::vector{leaf_of({3})}))[next];
  const Tensor one = Tensor::from(Values{1});
  const auto doubled = [](const Tensor& x) { return x * 2; };
  const std::vector<Future<Tensor>> lost{
      agent.call_async(next, twice, leaf_of({1})), agent.call_async(next, multiply, weight, one),
      weight.to_here_async().then(doubled),
      listed.to_here_async().then([](auto& all) { return all[0]; })};
  const Future<Tensor> data = agent.call_async(next, twice, one).then(doubled);
  const Future<double> number = lost[1].then([](const Tensor& y) { return y.item(); });
  const Future<Tensor> constant = [&] {
    const NoGrad no_grad;
    return agent.call_async(next, multiply, weight, one);
  }();
  {
    const AutogradContext context(agent);
    for (const Future<Tensor>& future : lost) {
      EXPECT_REFUSED(StateError, future.wait(), "began outside the AutogradContext");
    }
    EXPECT_EQ(data.get().item(), 4);
    EXPECT_EQ(number.get(), 3);
    EXPECT_EQ(constant.get().item(), 3);
  }
  EXPECT_EQ(lost[2].get().item(), 6);
}

TEST_P(Tracking, FollowsTheCallsAndReadsOfAThreadWithNoContext) {
  if (!detail::comm::mpi_is_thread_safe()) GTEST_SKIP() << "needs MPI_THREAD_MULTIPLE";
  agent.start();
  const TensorRef weight = share(leaf_of({3}))[next];
  const Tensor x = leaf_of({5});
  const AutogradContext context(agent);
  context.backward(on_another_thread([&] {
    const auto again = [&](const Tensor& y) { return agent.call(previous, twice, y); };
    return agent.call_async(next, twice, x).then(again).get() + weight.to_here();
  }));
  EXPECT_EQ(context.gradient(x).item(), 4);
  EXPECT_EQ(context.gradient(weight).item(), 1);
  EXPECT_FALSE(on_another_thread([&] {
    const NoGrad no_grad;
    return agent.call(next, twice, x).requires_grad();
  }));
}

TEST_P(Tracking, FollowsOrRefusesAPrefetchThatAnotherThreadCollects) {
  if (!detail::comm::mpi_is_thread_safe()) GTEST_SKIP() << "needs MPI_THREAD_MULTIPLE";
  agent.start();
  const TensorRef weight = share(leaf_of({3}))[next];
  const Future<Tensor> read = weight.to_here_async();
  const Future<Tensor> call = agent.call_async(next, twice, leaf_of({1}));
  const AutogradContext context(agent);
  context.backward(on_another_thread([&] { return read.get(); }) + leaf_of({1}));
  EXPECT_THAT(values_of(context.gradient(weight)), ElementsAre(1));
  EXPECT_REFUSED(StateError, on_another_thread([&] { call.wait(); }), "began outside");
}

TEST_P(Tracking, RefusesARemoteValueWhoseArgumentsLostTheirHistory) {
  constexpr Function<Tensor(Tensor)> adopt{"adopt"};
  agent.define(adopt, [](const Tensor& x) { return x.set_requires_grad(); });
  agent.start();
  const TensorRef weight = share(leaf_of({3}))[next];
  const Tensor x = leaf_of({5});
  const std::vector lost{agent.remote(next, twice, x), agent.remote(next, multiply, weight, x)};
  const TensorRef parameter = agent.remote(next, adopt, x);
  const TensorRef of_data = agent.remote(next, multiply, weight, x.detach());
  const TensorRef constant = [&] {
    const NoGrad no_grad;
    return agent.remote(next, twice, x);
  }();
  const AutogradContext context(agent);
  for (const TensorRef& value : lost) {
    EXPECT_REFUSED(Error, context.backward(value.to_here() + x), "remote that began outside");
  }
  context.backward(parameter.to_here() * constant.to_here() + of_data.to_here());
  EXPECT_EQ(context.gradient(parameter).item(), 10);
  EXPECT_EQ(context.gradient(weight).item(), 5);
}

TEST_P(Tracking, RefusesSuchAValueHoweverItIsReached) {
  constexpr Function<Tensor(TensorRef)> fetch_twice{"fetch_twice"};
  constexpr Function<std::vector<Tensor>(Tensor)> listed{"listed"};
  agent.define(fetch_twice, [](const TensorRef& x) { return x.to_here() * 2; });
  agent.define(listed, [](const Tensor& x) { return std::vector{x * 2}; });
  agent.start();
  const Tensor x = leaf_of({5});
  const TensorRef early = agent.remote(next, twice, x);
  const TensorRef chained = agent.remote(previous, fetch_twice, early);
  const TensorRef of_weight = agent.remote(next, fetch_twice, agent.own(x));
  const Future<Tensor> nested = agent.call_async(next, fetch_twice, agent.own(x));
  const auto list = agent.remote(next, listed, x);
  EXPECT_EQ(agent.call(next, multiply, early, x).item(), 50);
  const AutogradContext context(agent);
  const char* const cause = "remote that began outside";
  EXPECT_REFUSED(RemoteError, agent.call(next, multiply, early, x), cause);
  EXPECT_REFUSED(RemoteError, list.to_here(), cause);
  EXPECT_REFUSED(Error, context.backward(agent.call(previous, fetch_twice, early) + x), cause);
  EXPECT_REFUSED(Error, context.backward(chained.to_here() + x), cause);
  EXPECT_REFUSED(Error, context.backward(of_weight.to_here() + x), cause);
  EXPECT_REFUSED(StateError, nested.wait(), "began outside");
  const NoGrad no_grad;
  EXPECT_EQ(list.to_here()[0].item(), 10);
}

TEST_P(Tracking, RefusesAHistoryThatAPlainAgentDrops) {
  agent.start();
  rpc::Agent plain(world());
  plain.define(twice, [](const Tensor& x) { return x * 2; });
  plain.start();
  const Tensor x = leaf_of({5});
  const TensorRef weight = all_gather_object(world(), plain.own(leaf_of({3})))[next];
  EXPECT_EQ(plain.call(next, twice, x).item(), 10);
  {
    const AutogradContext context(agent);
    EXPECT_REFUSED(StateError, plain.call(next, twice, x), "lacks enable_model_parallel");
    EXPECT_REFUSED(StateError, weight.to_here(), "lacks enable_model_parallel");
    EXPECT_REFUSED(StateError, weight.to_here_async().wait(), "lacks enable_model_parallel");
    EXPECT_EQ(plain.call(next, twice, x.detach()).item(), 10);
    const NoGrad no_grad;
    EXPECT_EQ(plain.call(next, twice, x).item() + weight.to_here().item(), 13);
  }
  plain.shutdown();
}

TEST_P(Tracking, FollowsAThreadThatWorksForAHandler) {
  if (!detail::comm::mpi_is_thread_safe()) GTEST_SKIP() << "needs MPI_THREAD_MULTIPLE";
  REQUIRE_RANKS(2);
  constexpr Function<Tensor(Tensor)> delegate{"delegate"};
  agent.define(delegate, [this](const Tensor& x) {
    return on_another_thread([&] { return agent.call(next, twice, x); });
  });
  agent.start();
  if (rank != 0) return;
  const Tensor x = leaf_of({5});
  const AutogradContext context(agent);
  context.backward(agent.call(1, delegate, x) + x);
  EXPECT_EQ(context.gradient(x).item(), 3);
}

TEST_P(Tracking, NeedsAThreadToBeBoundWhereSeveralContextsAreOpen) {
  if (!detail::comm::mpi_is_thread_safe()) GTEST_SKIP() << "needs MPI_THREAD_MULTIPLE";
  agent.start();
  const Tensor x = leaf_of({5});
  const auto forward = [&] { return agent.call(next, twice, x); };
  const AutogradContext outer(agent);
  on_another_thread([&] {
    {
      const AutogradContext context(agent);
      EXPECT_REFUSED(StateError, context.backward(on_another_thread(forward) + x), "bind_context");
      context.backward(on_another_thread(bind_context(forward)) + x);
      EXPECT_EQ(context.gradient(x).item(), 3);
    }
  });
}

TEST_P(Tracking, RefusesWhatAThreadFetchesForAnothersContextBetweenItsOwn) {
  if (!detail::comm::mpi_is_thread_safe()) GTEST_SKIP() << "needs MPI_THREAD_MULTIPLE";
  agent.start();
  const TensorRef weight = share(leaf_of({3}))[next];
  const Tensor x = leaf_of({5});
  const AutogradContext context(agent);
  const std::vector<Tensor> results = on_another_thread([&] {
    { const AutogradContext earlier(agent); }
    const auto again = [&](const Tensor& y) { return agent.call(next, twice, y); };
    std::vector fetched{agent.call(next, twice, x), weight.to_here(), weight.to_here_async().get(),
                        agent.call_async(next, twice, x).then(again).get()};
    const AutogradContext later(agent);  // Here they are constants.
    later.backward(fetched[0] * fetched[1] * x);
    EXPECT_EQ(later.gradient(x).item(), 30);
    return fetched;
  });
  for (const Tensor& result : results) {
    EXPECT_REFUSED(StateError, context.backward(result + x), "not in this AutogradContext");
  }
  context.backward(results[0].detach() * x);
  EXPECT_EQ(context.gradient(x).item(), 10);
}

TEST_P(Tracking, RefusesOrFollowsWhatTheMainThreadDoesForAHandler) {
  REQUIRE_RANKS(2);
  constexpr Function<Tensor(Tensor, bool)> delegate{"delegate"};
  std::array<std::function<void()>, 2> jobs;
  std::atomic<int> queued = 0;
  agent.define(delegate, [&](const Tensor& x, bool binds) {
    const Promise<Tensor> result;
    const auto job = [this, result, x] { result.set_value(agent.call(next, twice, x)); };
    jobs.at(queued) = binds ? std::function<void()>(bind_context(job)) : job;
    ++queued;
    return result.future();
  });
  agent.start();
  for (int job = 0; job < 2 && rank == 1; ++job) {
    EXPECT_TRUE(eventually([&] { return queued > job; }));
    std::exchange(jobs.at(job), nullptr)();
  }
  if (rank != 0) return;
  const Tensor x = leaf_of({5});
  const AutogradContext context(agent);
  EXPECT_REFUSED(RemoteError, context.backward(agent.call(1, delegate, x, false) + x),
                 "bind_context");
  context.backward(agent.call(1, delegate, x, true) + x);
  EXPECT_EQ(context.gradient(x).item(), 3);
}

TEST_P(Tracking, LetsAContextOpenWhileAnotherThreadIsBlockedInARead) {
  if (!detail::comm::mpi_is_thread_safe()) GTEST_SKIP() << "needs MPI_THREAD_MULTIPLE";
  agent.start();
  const auto listed = agent.own(std::vector{leaf_of({3})});
  std::optional lock(listed.write());
  auto reader = std::async(std::launch::async, [&] { return listed.to_here()[0].item(); });
  EXPECT_TRUE(eventually([&] { return agent.reference_statistics().served_requests > 0; }));
  const AutogradContext context(agent);
  lock.reset();
  EXPECT_EQ(reader.get(), 3);
}

TEST_P(Tracking, RefusesAResultFromAnotherAgent) {
  agent.start();
  rpc::Agent other(world());
  enable_model_parallel(other);
  other.define(twice, [](const Tensor& x) { return x * 2; });
  other.start();
  const Tensor x = leaf_of({5});
  const AutogradContext context(agent);
  const Tensor y = other.call(next, twice, x);
  EXPECT_REFUSED(StateError, context.backward(y + x), "through this context's agent");
  context.backward(y.detach() * x);
  EXPECT_EQ(context.gradient(x).item(), 10);
  other.shutdown();
}

TEST_P(Tracking, GivesALocalOptimizerItsGradients) {
  agent.start();
  const Tensor weight = leaf_of({10});
  optim::Sgd local({weight}, {.lr = 1});
  const auto pass = [&] {
    const AutogradContext context(agent);
    context.backward(agent.call(next, twice, weight));
    EXPECT_EQ(context.gradient(weight).item(), 2);
  };
  pass();
  local.step();
  EXPECT_EQ(weight.item(), 8);
  local.zero_grad();
  pass();
  pass();
  EXPECT_EQ(static_cast<double>(optim::clip_grad_norm(local.parameters(), 100)), 4);
  local.step();
  EXPECT_EQ(weight.item(), 4);
}

TEST_P(Tracking, RefusesALocalStepThatWouldMissAGradient) {
  REQUIRE_RANKS(2);
  agent.start();
  const Tensor served = leaf_of({10});
  optim::Sgd of_served({served}, {.lr = 1});
  const TensorRef theirs = share(served)[next];
  const Tensor early = leaf_of({10});
  const AutogradContext context(agent);
  context.backward(theirs.to_here() + early);
  barrier(world());
  optim::Sgd late({early}, {.lr = 1});
  EXPECT_REFUSED(StateError, of_served.step(), "only in an AutogradContext");
  EXPECT_REFUSED(StateError, late.step(), "only in an AutogradContext");
  late.step({context_gradient(early)});
  EXPECT_EQ(early.item(), 9);
  of_served.zero_grad();
  of_served.step();
  EXPECT_EQ(served.item(), 10);
}

TEST_P(Tracking, CollectsTheGradientsOfAPassWithinABackwardFunction) {
  constexpr Function<Tensor(TensorRef, Tensor)> staged{"staged"};
  agent.define(staged, [](const TensorRef& weight, const Tensor& x) {
    const Tensor input = x.detach().set_requires_grad();
    const Tensor y = input * weight.local_value();
    return autograd::record("staged", y.detach(), {x}, [=](autograd::Backward& pass) {
      y.backward(pass.gradient());
      pass.give(0, input.grad());
    });
  });
  agent.start();
  const Tensor own = leaf_of({3});
  const TensorRef weight = share(own)[next];
  const Tensor x = leaf_of({5});
  const auto pass = [&](int callee, const TensorRef& of) {
    const AutogradContext context(agent);
    context.backward(agent.call(callee, staged, of, x) + agent.call(callee, staged, of, x * 2));
    EXPECT_EQ(context.gradient(x).item(), 9);
    EXPECT_EQ(context.gradient(of).item(), 15);
    barrier(world());
  };
  pass(next, weight);
  EXPECT_FALSE(own.grad().defined());

  optim::Sgd local({own}, {.lr = 1});
  local.zero_grad();
  barrier(world());
  if (size > 1) {
    pass(next, weight);
    EXPECT_FALSE(own.grad().defined());
    EXPECT_REFUSED(StateError, local.step(), "only in an AutogradContext");
    local.zero_grad();
  }
  pass(rank, agent.own(own));
  EXPECT_EQ(own.grad().item(), 15);
}

TEST_P(Tracking, LetsAReducedValueBeOnlyARoot) {
  agent.start();
  const Tensor x = leaf_of({5});
  const AutogradContext context(agent);
  const Tensor reduced = sum(x * x);
  all_reduce(world(), reduced);
  const TensorRef theirs = share(reduced)[next];
  const BackwardOptions again{.retain_graph = true};
  EXPECT_REFUSED(StateError, context.backward(agent.call(next, twice, reduced), again),
                 "no gradient can flow");
  EXPECT_REFUSED(Error, context.backward(theirs.to_here(), again), "no gradient can flow");
  context.backward(reduced, again);
  EXPECT_EQ(context.gradient(x).item(), 10);
}

TEST_P(Tracking, RefusesSampleCountsThatACallHidesFromACollective) {
  REQUIRE_RANKS(2);
  agent.start();
  const nn::Linear model(1, 1);
  const DistributedDataParallel ddp(world(), model);
  const auto pass = [&](int samples) {
    const AutogradContext context(agent);
    ddp.set_sample_count(samples);
    const Tensor y = agent.call(next, twice, ddp(Tensor::ones({samples, 1})));
    context.backward(mean(autograd::all_gather(world(), y)));
  };
  pass(2);
  EXPECT_NEAR(model.bias().grad().item(), 2, 1e-6);
  EXPECT_REFUSED(StateError, pass(rank + 1), "sample counts differ");
}

TEST_P(Tracking, KeepsASparseGradientSparseAcrossCalls) {
  static constexpr Function<Tensor(Tensor, int)> pick{"pick"};
  agent.define(pick, [this](const Tensor& table, int hops) {
    if (hops > 0) return agent.call(next, pick, table, hops - 1);
    return autograd::record(
        "pick", slice(table.detach(), 0, 7, 8), {table}, [](autograd::Backward& pass) {
          pass.give(0, Gradient{pass.gradient(), Tensor::from({std::int64_t{7}})});
        });
  });
  agent.start();
  const Tensor table = variable({100, 1});
  const AutogradContext context(agent);
  Tensor loss = agent.call(next, pick, table, 0);
  for (int hops = 1; hops < 3; ++hops) loss = loss + agent.call(next, pick, table, hops);
  context.backward(loss);
  EXPECT_THAT(values_of(context_gradient(table).rows), ElementsAre(7));
  EXPECT_THAT(values_of(context_gradient(table).values), ElementsAre(3));
}

}  // namespace
}  // namespace cohort::test
