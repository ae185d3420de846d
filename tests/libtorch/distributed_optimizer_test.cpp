// LibTorch's parameters under the distributed optimizer.

#include <ATen/ops/linear.h>

#include <cohort/checkpoint/checkpointer.hpp>
#include <cohort/optim/adam.hpp>
#include <cohort/optim/sgd.hpp>

#include "libtorch/calls.hpp"

namespace cohort::test {
namespace {

TEST_P(TorchCalls, StepAsALocalOptimizerDoes) {
  agent.start();
  const optim::AdamOptions options{.lr = 0.1};
  const auto start = [] { return torch_vector({1, -2, 3, 0.5}).view({2, 2}).t().requires_grad_(); };
  const std::vector<Ref> weights = share(start());
  const Ref frozen = share(torch_vector({4}))[size - 1];
  if (rank != 0) return;

  DistributedOptimizer optimizer(agent, {frozen}, options);
  optimizer.add_group(weights, options);
  Tensors local;
  std::vector<Tensor> aliases;
  aliases.reserve(size);
  for (int owner = 0; owner < size; ++owner) {
    aliases.push_back(libtorch::to_cohort(local.emplace_back(start())).set_requires_grad());
  }
  optim::Adam peer(aliases, options);
  for (int step = 0; step < 3; ++step) {
    at::Tensor y = torch_vector({1, 2});
    for (const at::Tensor& weight : local) y = (y * weight).tanh();
    std::vector<Gradient> gradients;
    for (const at::Tensor& gradient : torch::autograd::grad({y.sum() * 4}, local)) {
      gradients.push_back({libtorch::to_cohort(gradient.contiguous())});
    }
    const double norm = optim::clip_grad_norm(gradients, 0.1);
    peer.step(gradients);

    const AutogradContext context(agent);
    y = torch_vector({1, 2});
    for (const Ref& weight : weights) y = times(y, weight).tanh();
    context.backward(times(y.sum(), frozen));
    EXPECT_NEAR(optimizer.clip_grad_norm(context, 0.1), norm, 1e-12);
    optimizer.step(context);
  }
  for (int owner = 0; owner < size; ++owner) {
    EXPECT_THAT(numbers_of(weights[owner].to_here()),
                Pointwise(DoubleNear(1e-12), numbers_of(local[owner])));
  }
  EXPECT_FALSE(local[0].equal(start()));
  EXPECT_THAT(numbers_of(frozen.to_here()), ElementsAre(4));
}

TEST_P(TorchCalls, ResumeParametersAndStateFromACheckpoint) {
  agent.start();
  const Ref weight = share(torch_leaf({1, 2}))[next];
  DistributedOptimizer optimizer(agent, {weight}, optim::AdamOptions{.lr = 0.1});
  const auto step = [&] {
    const AutogradContext context(agent);
    context.backward(weight.to_here().exp().sum());
    optimizer.step(context);
    return numbers_of(weight.to_here());
  };
  const SharedDirectory scratch;
  Checkpointer checkpoints(world(), scratch / "run");
  checkpoints.add("optimizer", optimizer);
  step();
  checkpoints.save("first");
  const Numbers after_two = step();
  EXPECT_NE(step(), after_two);
  checkpoints.load("first");
  EXPECT_EQ(step(), after_two);
}

TEST_P(TorchCalls, DifferentiateTheVersionThatForwardUsed) {
  define(first, [](auto& x, auto& w) { return Tensors{at::linear(x[0], w[0].local_value())}; });
  agent.start();
  const at::Tensor own = torch_vector({1, 2, 3, 4}).view({2, 2}).clone().requires_grad_();
  const Ref weight = share(own)[next];
  const at::Tensor outside_context = (own * own).sum();
  barrier(world());

  const at::Tensor x = torch_vector({1, 1}).view({1, 2}).clone().requires_grad_();
  const AutogradContext slow(agent);
  const at::Tensor loss = call(next, first, {x}, {weight})[0].sum() + times(x, weight).sum();
  DistributedOptimizer optimizer(agent, {weight}, optim::SgdOptions{.lr = 1});
  for (int step = 0; step < 2; ++step) {
    const AutogradContext fast(agent);
    fast.backward(weight.to_here().sum());
    optimizer.step(fast);
  }
  slow.backward(loss);
  EXPECT_THAT(numbers_of(slow.gradient(x)), ElementsAre(8, 12));
  barrier(world());
  EXPECT_THAT(numbers_of(own), ElementsAre(-1, 0, 1, 2));
  EXPECT_THAT(thrown_by<c10::Error>([&] { outside_context.backward(); }),
              HasSubstr("inplace operation"));

  const at::Tensor square = (own * own).sum();
  own.detach().zero_();
  EXPECT_THAT(thrown_by<StateError>([&] { slow.backward(square); }), HasSubstr("in place"));
}

TEST_P(TorchCalls, LoseNoStepOfConcurrentTrainers) {
  agent.start();
  const at::Tensor own = placed(at::full({20000}, 0.0, at::kDouble)).requires_grad_();
  const Ref weight = share(own)[0];
  DistributedOptimizer optimizer(agent, {weight}, optim::SgdOptions{.lr = 1});
  for (int step = 0; step < 20; ++step) {
    const AutogradContext context(agent);
    const at::Tensor x = placed(at::full({20000}, 1.0, at::kDouble)).requires_grad_();
    // The owner's own forward pass goes through a handler too, so it never sees half a step.
    const at::Tensor y = times(x, weight);
    context.backward(y.sum());
    EXPECT_TRUE(context.gradient(x).equal(y));
    optimizer.step(context);
    const at::Tensor whole = weight.to_here();
    EXPECT_TRUE(whole.min().equal(whole.max()));
  }
  barrier(world());
  EXPECT_THAT(numbers_of(weight.to_here()), testing::Each(-20 * size));
}

struct AfterAccumulation final : torch::autograd::PostAccumulateGradHook {
  void operator()(const at::Tensor& /*leaf*/) override {}
};

TEST_P(TorchCalls, RefuseParametersThatNoStepWouldReach) {
  agent.start();
  const optim::SgdOptions options{.lr = 1};
  const at::Tensor own = torch_leaf({1});
  const Ref good = share(own)[next];
  const auto refusal = [&](const Ref& bad) {
    return thrown_by<Error>([&] { DistributedOptimizer(agent, {good, bad}, options); });
  };
  EXPECT_THAT(refusal(share(own * 2)[next]), HasSubstr("parameter 1, Double[1], was computed"));
  EXPECT_THAT(refusal(share(own.detach().to(at::kHalf))[next]), HasSubstr("float32 or float64"));
  EXPECT_THAT(refusal(share({})[next]), HasSubstr("parameter 1 is undefined"));
  EXPECT_THAT(refusal({}), HasSubstr("parameter 1 is an empty reference"));
  EXPECT_THAT(refusal(share(own)[next]), HasSubstr("parameters 0 and 1 are the same"));
  const at::Tensor hooked = torch_leaf({1});
  torch::autograd::impl::set_post_acc_grad_hooks(hooked, std::make_unique<AfterAccumulation>());
  EXPECT_THAT(refusal(share(hooked)[next]), HasSubstr("give it to a local optimizer"));

  DistributedOptimizer optimizer(agent, {good}, options);
  barrier(world());
  own.set_data(torch_vector({5}));
  barrier(world());
  const AutogradContext context(agent);
  context.backward(good.to_here());
  EXPECT_THAT(thrown_by<Error>([&] { optimizer.step(context); }), HasSubstr("other memory"));
}

}  // namespace
}  // namespace cohort::test
