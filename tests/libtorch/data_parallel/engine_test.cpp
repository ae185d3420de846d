// What LibTorch's autograd engine can do to a wrapped model.

#include <torch/csrc/jit/api/module.h>

#include "data_parallel/replica/access.hpp"
#include "data_parallel/replica/replica.hpp"
#include "models.hpp"

namespace cohort::test {
namespace {

torch::Tensor layer(const torch::nn::Sequential& model, int index, const torch::Tensor& input) {
  return model->ptr<torch::nn::LinearImpl>(index)->forward(input);
}

TEST(Engine, BucketsStartWhileBackwardIsStillRunning) {
  for (const bool overlap : {true, false}) {
    auto model = mlp();
    DataParallelOptions options = small_buckets;
    options.overlap = overlap;
    const Ddp ddp(world(), model, options);
    std::size_t started = 0;
    const auto look = [&] {
      started =
          detail::data_parallel::DataParallelAccess::replica(ddp)->reducer().launcher().started();
    };
    const torch::Tensor hidden = call_watchdog(layer(model, 0, samples(my_rank(), 0)), look);
    loss_of(ddp.track(layer(model, 4, layer(model, 2, hidden)))).backward();
    EXPECT_EQ(started > 0, overlap);
  }
}

TEST(Engine, ABackwardThatThrowsOnOneRankReachesAllAndTheNextWorks) {
  auto model = mlp();
  auto alone = mlp();
  const Ddp ddp(world(), model, small_buckets);
  const bool fails = my_rank() == rank_count() - 1;
  for (int step = 0; step < 2; ++step) {
    const torch::Tensor hidden = call_watchdog(layer(model, 0, samples(my_rank(), 0)), [=] {
      if (fails) throw std::runtime_error("no more");
    });
    const torch::Tensor loss = loss_of(ddp.track(layer(model, 4, layer(model, 2, hidden))));
    if (fails) {
      EXPECT_EQ(thrown_by<std::runtime_error>([&] { loss.backward(); }), "no more");
    } else {
      EXPECT_THAT(thrown_by<RemoteError>([&] { loss.backward(); }), HasSubstr("threw"));
    }
    if (on_gpu()) ddp.track(loss);  // Waits for LibTorch's thread to end the pass.
    barrier(world());  // The failing rank has answered, and need not come back to the model.
    for (const torch::Tensor& gradient : gradients_of(model->parameters()))
      EXPECT_FALSE(gradient.defined());
    loss_of(ddp(samples(my_rank(), step))).backward();
    alone->zero_grad();
    loss_of(alone->forward(all_samples(step))).backward();
    EXPECT_TRUE(same_gradients(model, alone));
  }
}

/// Keeps no activations, and runs a backward pass of its own to get them back.
struct Recomputed : torch::autograd::Function<Recomputed> {
  static inline torch::nn::Linear* inner = nullptr;

  static torch::Tensor forward(torch::autograd::AutogradContext* context, const torch::Tensor& x) {
    context->save_for_backward({x});
    return (*inner)(x).tanh();
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& gradients) {
    const torch::AutoGradMode recording(true);
    const torch::Tensor x = context->get_saved_variables()[0].detach().requires_grad_();
    (*inner)(x).tanh().backward(gradients[0]);
    return {x.grad()};
  }
};

TEST(Engine, NestedPassesReachASharedLayerSeveralTimes) {
  const auto make = [] {
    torch::manual_seed(0);
    return in_double(torch::nn::Linear(5, 5));
  };
  auto model = make();
  auto alone = make();
  const Ddp ddp(world(), model, small_buckets);
  Recomputed::inner = &model;
  const torch::Tensor once = Recomputed::apply(model(samples(my_rank(), 0)));
  loss_of(ddp.track(Recomputed::apply(once))).backward();
  loss_of(alone(alone(alone(all_samples(0))).tanh()).tanh()).backward();
  EXPECT_TRUE(same_gradients(model, alone));
  EXPECT_EQ(ddp.statistics().reductions, 1);
}

TEST(Engine, GradAndEvaluationStayLocalAndALossMayHoldDerivatives) {
  auto model = mlp();
  auto alone = mlp();
  const Ddp ddp(world(), model);
  if (my_rank() == 0) {
    model->eval();
    const Tensors local = torch::autograd::grad({loss_of(ddp(samples(0, 1)))}, model->parameters());
    EXPECT_TRUE(near(local, torch::autograd::grad({loss_of(alone->forward(samples(0, 1)))},
                                                  alone->parameters())));
    const torch::Tensor x = samples(0, 2).requires_grad_();
    loss_of(ddp(x)).backward({}, false, false, {x});
    model->train();
    const torch::NoGradGuard no_grad;
    EXPECT_FALSE(ddp(samples(0, 3)).requires_grad());
  }
  EXPECT_TRUE(same_gradients(model, alone));
  EXPECT_EQ(ddp.statistics().reductions, 0);

  const auto residual = [](const auto& forward, const torch::Tensor& x) {
    const torch::Tensor u = forward(x.requires_grad_());
    return loss_of(torch::autograd::grad({u.sum()}, {x}, {}, true, true)[0]) + loss_of(u);
  };
  residual(ddp, samples(my_rank(), 0)).backward({}, false, false, model->parameters());
  residual([&](const torch::Tensor& x) { return alone->forward(x); }, all_samples(0)).backward();
  EXPECT_TRUE(same_gradients(model, alone));
}

TEST(Engine, RefusesToDropAGradientsHistory) {
  auto model = mlp();
  const Ddp ddp(world(), model);
  EXPECT_THAT(thrown_by<StateError>([&] { loss_of(ddp(samples(0, 0))).backward({}, true, true); }),
              HasSubstr("create_graph"));
}

TEST(Engine, RefusesAHookForAfterAccumulation) {
  struct Idle : torch::autograd::PostAccumulateGradHook {
    void operator()(const torch::Tensor& /*parameter*/) override {}
  };
  auto model = mlp();
  const Ddp ddp(world(), model);
  torch::autograd::impl::set_post_acc_grad_hooks(model->parameters()[0], std::make_unique<Idle>());
  EXPECT_THAT(thrown_by<StateError>([&] { loss_of(ddp(samples(0, 0))).backward(); }),
              HasSubstr("'0.weight' has a hook"));
}

TEST(Engine, TensorHooksRunFirstAndTheOutputMayBeWrittenTo) {
  auto model = mlp();
  auto alone = mlp();
  const Ddp ddp(world(), model);
  for (const auto& each : {model, alone})
    each->parameters()[0].register_hook([](const torch::Tensor& gradient) { return gradient * 3; });
  loss_of(ddp(samples(my_rank(), 0)).relu_()).backward();
  loss_of(alone->forward(all_samples(0)).relu_()).backward();
  EXPECT_TRUE(same_gradients(model, alone));
}

TEST(Engine, TwoModelsShareAPassInAnyOrder) {
  auto first = mlp(1);
  auto second = mlp(2);
  auto alone = mlp(2);
  const Ddp a(world(), first, small_buckets);
  const Ddp b(world(), second, small_buckets);
  const torch::Tensor x = samples(my_rank(), 0);
  const torch::Tensor earlier = loss_of((my_rank() == 0 ? a : b)(x));
  (earlier + loss_of((my_rank() == 0 ? b : a)(x))).backward();
  loss_of(alone->forward(all_samples(0))).backward();
  EXPECT_TRUE(same_gradients(second, alone));
}

TEST(Engine, ATorchScriptModuleTrains) {
  const auto make = [](int seed) {
    torch::jit::Module module("Affine");
    module.register_parameter("weight", wave({5, 3}, seed).requires_grad_(), false);
    module.register_buffer("calls", placed(torch::full({}, seed, torch::kLong)));
    module.define(R"(
      def forward(self, x):
          self.calls = self.calls + 1
          return torch.tanh(x @ self.weight)
    )");
    return module;
  };
  torch::jit::Module model = make(my_rank());
  torch::jit::Module alone = make(0);
  const Ddp ddp(world(), model);
  for (int step = 0; step < 4; ++step) {  // The interpreter optimises after a few calls.
    if (my_rank() != 0) model.forward({samples(0, 0)});
    loss_of(ddp(samples(my_rank(), step))).backward();
    loss_of(alone.forward({all_samples(step)}).toTensor()).backward();
  }
  EXPECT_TRUE(near({model.attr("weight").toTensor().grad(), model.attr("calls").toTensor()},
                   {alone.attr("weight").toTensor().grad(), alone.attr("calls").toTensor()}));
}

TEST(Lifetime, TheModelAndItsGraphsOutliveTheWrapperAndTheRuntime) {
  auto model = mlp();
  auto alone = mlp();
  torch::Tensor pending;
  {
    const Runtime runtime(world().mpi_comm());
    const Ddp ddp(runtime.world(), model);
    libtorch::ShardedOptimizer optimizer(ddp, optim::SgdOptions{});
    loss_of(ddp(samples(my_rank(), 0))).backward();
    optimizer.gather_gradients();
    pending = loss_of(ddp(samples(my_rank(), 1)));
  }
  pending.backward();
  loss_of(alone->forward(all_samples(0))).backward();
  loss_of(alone->forward(samples(my_rank(), 1))).backward();
  EXPECT_TRUE(same_gradients(model, alone));
  EXPECT_TRUE(near(model->parameters(), alone->parameters(), 0));

  const Ddp again(world(), model);
  model->zero_grad();
  alone->zero_grad();
  loss_of(again(samples(my_rank(), 2))).backward();
  loss_of(alone->forward(all_samples(2))).backward();
  EXPECT_TRUE(same_gradients(model, alone));
}

}  // namespace
}  // namespace cohort::test
