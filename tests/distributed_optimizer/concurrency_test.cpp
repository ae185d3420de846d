#include <algorithm>
#include <thread>

#include "core/async/progress.hpp"
#include "distributed_optimizer/trainers.hpp"

namespace cohort::test {
namespace {

/// As many threads as MPI allows, up to three.
int thread_count() {
  int level = 0;
  MPI_Query_thread(&level);
  return level == MPI_THREAD_MULTIPLE ? 3 : 1;
}

void on_each_thread(const std::function<void()>& body) {
  std::vector<std::jthread> others;
  for (int i = 1; i < thread_count(); ++i) others.emplace_back(body);
  body();
}

bool is_uniform(const Tensor& tensor) {
  const std::vector<float> values = tensor.to_vector<float>();
  return std::ranges::adjacent_find(values, std::not_equal_to()) == values.end();
}

TEST(ConcurrentSteps, LoseNoUpdateToEachOtherOrToOneSidedWriters) {
  constexpr int steps = 60;
  Trainers trainers;
  const Parameters shared{trainers.share(Tensor::zeros({2000}), 0),
                          trainers.share(Tensor::zeros({3}), 0),
                          trainers.share(Tensor::zeros({500}), trainers.last)};
  const optim::SgdOptions adding{.lr = 1, .maximize = true};
  DistributedOptimizer common(trainers.agent, shared, adding);
  on_each_thread([&] {
    DistributedOptimizer own(trainers.agent, {shared[2], shared[1], shared[0]}, adding);
    for (int step = 0; step < steps; ++step) {
      const AutogradContext context(trainers.agent);
      const std::vector<Tensor> copies = fetch(shared);
      EXPECT_TRUE(std::ranges::all_of(copies, is_uniform));
      context.backward(sum(concatenate(copies)));
      (step % 2 == 0 ? own : common).step(context);
      for (const rpc::RRef<Tensor>& parameter : shared) parameter.accumulate(1000);
    }
  });
  barrier(world());
  for (const Tensor& result : fetch(shared)) {
    expect_near({result},
                {Tensor::full(result.shape(), 1001.0 * steps * thread_count() * trainers.size)});
  }
}

TEST(ConcurrentSteps, ShowNoReaderHalfAStep) {
  constexpr int steps = 10;
  Trainers trainers;
  const rpc::RRef<Tensor> shared = trainers.share(Tensor::zeros({2}), trainers.last);
  // Serves other calls in the middle, so a step with no lock would be seen, or overwritten.
  Scripted::script([](const Tensor& parameter, const optim::GradientView& /*gradient*/) {
    const double value = parameter.to_vector<double>()[1] + 1;
    slice(parameter, 0, 0, 1).fill(value);
    const auto end = detail::Clock::now() + std::chrono::milliseconds(1);
    detail::wait_until([&] { return detail::Clock::now() > end; });
    slice(parameter, 0, 1, 2).fill(value);
  });
  DistributedOptimizer optimizer(trainers.agent, {shared}, ScriptedOptions{});
  for (int step = 0; step < steps; ++step) {
    trainers.step(optimizer);
    for (int read = 0; read < 20; ++read) EXPECT_TRUE(is_uniform(shared.to_here()));
  }
  barrier(world());
  expect_near({shared.to_here()}, {Tensor::full({2}, steps * trainers.size)});
}

TEST(AStep, RunsOnAllOwnersAtOnce) {
  Trainers trainers;
  const rpc::RRef<Tensor> arrivals = trainers.share(Tensor::zeros({}), 0);
  Scripted::script([&](const Tensor& parameter, const optim::GradientView& /*gradient*/) {
    arrivals.accumulate(1);
    const bool all_here = eventually([&] { return arrivals.to_here().item() == trainers.size; });
    parameter.fill(all_here ? 1 : -1);
  });
  if (trainers.rank == 0) {
    const std::vector<Tensor> zeros(trainers.size, Tensor::zeros({1}));
    DistributedOptimizer optimizer(trainers.agent, trainers.spread(zeros, 0), ScriptedOptions{});
    trainers.step(optimizer);
    expect_near(fetch(optimizer.parameters()), std::vector(zeros.size(), Tensor::ones({1})));
  }
  barrier(world());
}

TEST(AnOvertakenTrainer, GetsTheGradientOfTheValuesThatItUsed) {
  constexpr rpc::Function<Tensor(rpc::RRef<Tensor>, Tensor)> times_square{"times_square"};
  Trainers trainers([&](rpc::Agent& agent) {
    agent.define(times_square, [](const rpc::RRef<Tensor>& weight, const Tensor& x) {
      return x * weight.local_value() * weight.local_value();
    });
  });
  const rpc::RRef<Tensor> weight = trainers.share(Tensor::full({1}, 3), trainers.last);
  DistributedOptimizer optimizer(trainers.agent, {weight}, optim::SgdOptions{.lr = 1});

  // All ranks run forward on 3, and then take turns to finish.
  const AutogradContext context(trainers.agent);
  const Tensor x = Tensor::ones({1}).set_requires_grad();
  const Tensor loss = sum(trainers.agent.call(weight, times_square, weight, x));
  {
    const AutogradContext faster(trainers.agent);
    barrier(world());
    faster.backward(sum(weight.to_here()));
    optimizer.step(faster);
  }
  for (int turn = 0; turn < trainers.size; ++turn) {
    barrier(world());
    if (turn != trainers.rank) continue;
    context.backward(loss);
    EXPECT_EQ(context.gradient(x).item(), 9);
    optimizer.step(context);
  }
  barrier(world());
  EXPECT_EQ(weight.to_here().item(), 3 - (1 + 6) * trainers.size);
}

}  // namespace
}  // namespace cohort::test
