// Parameters on a GPU that several streams, trainers or micro-batches use at once.

#include <cohort/core/cuda.hpp>
#include <cohort/nn/linear.hpp>
#include <cohort/nn/sequential.hpp>

#include "core/async/fiber.hpp"
#include "distributed_optimizer/trainers.hpp"
#include "gpu/gpu.hpp"

namespace cohort::test {
namespace {

Tensor on_gpu(double value) { return Tensor::full({1}, value).to(Device::cuda); }

TEST(SharedOnAGpu, AStepIsInOrderWithTheCallersStream) {
  Trainers trainers;
  const Tensor weight = on_gpu(3).set_requires_grad();
  const rpc::RRef<Tensor> reference = trainers.agent.own(weight);
  DistributedOptimizer optimizer(trainers.agent, {reference}, optim::SgdOptions{.lr = 1});
  const detail::gpu::OwnedStream stream;
  const cuda::StreamGuard guard(stream.get());
  const AutogradContext context(trainers.agent);
  context.backward(sum(weight));

  const Tensor before = weight.detach().clone();
  optimizer.step(context);
  {
    const cuda::StreamGuard other(Stream{}, {.ordered = false});
    cuda::synchronize();  // The step may not run ahead of the read.
  }
  EXPECT_EQ(before.item(), 3);
  optimizer.step(context);
  EXPECT_EQ(weight.item(), 1);
}

TEST(SharedOnAGpu, AnotherTrainersStepComesAfterTheBackwardWorkOfTheCaller) {
  static constexpr rpc::Function<void(rpc::RRef<Tensor>)> train{"train"};
  Trainers trainers([](rpc::Agent& agent) {
    agent.define(train, [&agent](const rpc::RRef<Tensor>& weight) {
      DistributedOptimizer optimizer(agent, {weight}, optim::SgdOptions{.lr = 1});
      const AutogradContext context(agent);
      context.backward(sum(weight.local_value()));
      optimizer.step(context);
      cuda::synchronize();
    });
  });
  const rpc::RRef<Tensor> weight = trainers.agent.own(on_gpu(3).set_requires_grad());
  const detail::gpu::OwnedStream stream;
  const cuda::StreamGuard guard(stream.get());
  const Tensor x = on_gpu(5).set_requires_grad();
  const AutogradContext context(trainers.agent);
  // By then the product's backward work is queued, and its snapshot is gone.
  const Tensor input = autograd::on_backward(x, [&] {
    const detail::ContextScope as_another_trainer(nullptr);
    trainers.agent.call(trainers.rank, train, weight);
  });
  context.backward(sum(input * weight.local_value()));
  EXPECT_EQ(context.gradient(x).item(), 3);
  EXPECT_EQ(weight.local_value().item(), 2);
}

TEST(SharedOnAGpu, ConcurrentStepsLoseNoUpdate) {
  constexpr int steps = 20;
  Trainers trainers;
  const Parameters shared{trainers.share(Tensor::zeros({300}).to(Device::cuda), 0),
                          trainers.share(Tensor::zeros({3}).to(Device::cuda), trainers.last)};
  DistributedOptimizer optimizer(trainers.agent, shared,
                                 optim::SgdOptions{.lr = 1, .maximize = true});
  for (int step = 0; step < steps; ++step) {
    const AutogradContext context(trainers.agent);
    context.backward(sum(concatenate(fetch(shared))));
    optimizer.step(context);
    for (const rpc::RRef<Tensor>& parameter : shared) parameter.accumulate(1000);
  }
  barrier(world());
  for (const Tensor& result : fetch(shared)) {
    expect_near({result}, {Tensor::full(result.shape(), 1001.0 * steps * trainers.size)});
  }
}

struct Stage : nn::Module {
  nn::Linear layer = register_module("layer", nn::Linear(4, 4));

  Tensor operator()(const Tensor& input) const { return tanh(layer(input)); }
  Tensor operator()(const rpc::RRef<Tensor>& input) const {
    return (*this)(input.to_here().to(Device::cuda));
  }
};

TEST(SharedOnAGpu, APipelineGivesTheWeightsOfOneProcessOnTheHost) {
  using RemoteStage = RemoteModule<Tensor(rpc::RRef<Tensor>)>;
  const Stage own;
  own.to(Device::cuda);
  Trainers trainers;
  const auto stages = all_gather_object(world(), RemoteStage(trainers.agent, own));
  if (trainers.rank != 0) return;

  const nn::Sequential alone;
  Parameters parameters;
  for (const RemoteStage& stage : stages) {
    const Stage copy;
    stage.load_state_dict(copy.state_dict());
    alone.push_back(copy);
    for (const auto& parameter : stage.parameters()) parameters.push_back(parameter);
  }
  optim::Sgd alone_optimizer(alone.parameters(), {.lr = 0.1, .momentum = 0.5});
  DistributedOptimizer optimizer(trainers.agent, parameters, alone_optimizer.options());
  for (int step = 0; step < 3; ++step) {
    const Tensor batch = Tensor::randn({6, 4});
    alone_optimizer.zero_grad();
    sum(pow(alone(batch), 2)).backward();
    alone_optimizer.step();

    const AutogradContext context(trainers.agent);
    Parameters in_flight;
    for (std::int64_t first = 0; first < 6; first += 2) {
      rpc::RRef<Tensor> x = trainers.agent.own(slice(batch, 0, first, first + 2).clone());
      for (const RemoteStage& stage : stages) x = stage.forward_remote(x);
      in_flight.push_back(x);
    }
    context.backward(sum(pow(concatenate(fetch(in_flight)), 2)));
    optimizer.step(context);
  }
  expect_near(fetch(parameters), alone.parameters(), 1e-5);
}

}  // namespace
}  // namespace cohort::test
