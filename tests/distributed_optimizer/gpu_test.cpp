#include "support/gpu_test.hpp"

#include <cohort/nn/nn.hpp>

#include "distributed_optimizer/trainers.hpp"

namespace cohort::test {
namespace {

TEST(OnAGpu, StepsClipsAndResumesAsOnTheHost) {
  Trainers trainers;
  optim::Adam local(local_parameters(), {.lr = 0.1});
  Parameters mixed = trainers.spread(local.parameters(), trainers.next, Device::cuda);
  mixed[2] = trainers.spread({local.parameters()[2]}, trainers.next)[0];
  NamedTensors state = local.state_dict();
  for (int step = 0; step < 3; ++step) {
    local.zero_grad();
    loss_of(local.parameters()).backward();
    const double norm = optim::clip_grad_norm(local.parameters(), 50);
    local.step();

    DistributedOptimizer optimizer(trainers.agent, mixed, local.options());
    optimizer.load_state_dict(state);
    const AutogradContext context(trainers.agent);
    context.backward(loss_of(fetch(mixed)));
    EXPECT_NEAR(optimizer.clip_grad_norm(context, 50) / norm, 1, 1e-6);
    optimizer.step(context);
    state = optimizer.state_dict();
  }
  expect_near(fetch(mixed), local.parameters(), 1e-5);
  EXPECT_EQ(state.back().tensor.device(), Device::cpu);
}

nn::Sequential make_network() {
  return nn::Sequential(nn::Embedding(20, 4, {.sparse = true}), nn::Linear(4, 4), nn::Tanh(),
                        nn::Linear(4, 2));
}

TEST(OnAGpu, ARemoteModuleWithASparseTableTrainsWhileOvertaken) {
  const nn::Sequential local = make_network();
  const nn::Sequential hosted = make_network();
  hosted.to(Device::cuda);
  Trainers trainers;
  const RemoteModule<> remote =
      all_gather_object(world(), RemoteModule(trainers.agent, hosted))[trainers.next];
  remote.load_state_dict(local.state_dict());
  optim::Sgd local_optimizer(local.parameters(), {.lr = 0.1});
  DistributedOptimizer optimizer(trainers.agent, remote.parameters(), local_optimizer.options());

  // Both passes run forward on the first weights, so their steps add up to one on both losses.
  const Tensor some = Tensor::from({3, 19, 3});
  const Tensor others = Tensor::from({0, 3});
  (sum(pow(local(some), 2)) + sum(pow(local(others), 2))).backward();
  local_optimizer.step();
  {
    const AutogradContext slower(trainers.agent);
    const Tensor loss = sum(pow(remote(some), 2));
    {
      const AutogradContext faster(trainers.agent);
      faster.backward(sum(pow(remote(others), 2)));
      optimizer.step(faster);
    }
    slower.backward(loss);
    optimizer.step(slower);
  }
  expect_near(fetch(remote.parameters()), local.parameters(), 1e-5);
  barrier(world());
  for (const Tensor& parameter : hosted.parameters()) EXPECT_EQ(parameter.device(), Device::cuda);
}

}  // namespace
}  // namespace cohort::test
