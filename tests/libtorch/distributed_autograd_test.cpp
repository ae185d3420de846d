// LibTorch's graphs in distributed autograd.

#include <random>

#include <ATen/ops/embedding.h>
#include <c10/core/StreamGuard.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cohort/optim/sgd.hpp>

#include "libtorch/calls.hpp"

namespace cohort::test {
namespace {

TEST_P(TorchCalls, LeaveGradientsInTheContext) {
  define(first, [](auto&, auto&) {
    Tensors gradients;
    for (const auto& entry : libtorch::context_gradients()) gradients.push_back(entry.gradient);
    return gradients;
  });
  agent.start();
  const at::Tensor own = torch_leaf({2, 3});
  const Ref weight = share(own)[next];
  const at::Tensor x = torch_leaf({5, 7});
  const AutogradContext context(agent);
  const at::Tensor unused = times(x, weight);
  const at::Tensor loss = times(x, weight).relu_().sum();
  context.backward({loss}, {.retain_graph = true});
  EXPECT_THAT(numbers_of(context.gradient(x)), ElementsAre(2, 3));
  EXPECT_THAT(numbers_of(context.gradient(weight)), ElementsAre(5, 7));
  EXPECT_EQ(context.gradients().size(), size == 1 ? 2 : 1);
  EXPECT_EQ(call(next, first).size(), size == 1 ? 2 : 1);
  context.backward({loss, (weight.to_here() * 10).sum()});
  EXPECT_THAT(numbers_of(context.gradient(weight)), ElementsAre(20, 24));
  EXPECT_THAT(thrown_by<Error>([&] { context.backward(loss); }), HasSubstr("second time"));
  barrier(world());
  EXPECT_FALSE(x.grad().defined() || own.grad().defined());
}

TEST_P(TorchCalls, FollowLibTorchsCurrentStream) {
  agent.start();
  if (!on_gpu()) GTEST_SKIP() << "the host has no streams";
  const Ref weight = share(torch_leaf({2}))[next];
  const c10::StreamGuard guard(side_stream());
  for (int round = 1; round <= 3; ++round) {
    const at::Tensor x = torch_leaf({1.0 * round});
    const AutogradContext context(agent);
    const at::Tensor y = times(late(x), weight);
    y.register_hook([](const at::Tensor& gradient) { return late(gradient * 5); });
    context.backward(y.sum());
    EXPECT_EQ(y.item<double>(), 2 * round);
    EXPECT_EQ(context.gradient(x).item<double>(), 10);
    EXPECT_EQ(context.gradient(weight).item<double>(), 5 * round);
  }
}

TEST_P(TorchCalls, CrossEachEdgeAndRunEachNodeOnce) {
  std::atomic<int> runs = 0;
  define(first, [&](auto& x, auto&) {
    const at::Tensor shared = on_backward(x[0] * x[0], [&] { ++runs; });
    return Tensors{shared * 2, shared * 3, shared * 4};
  });
  agent.start();
  const at::Tensor x = torch_leaf({3});
  const AutogradContext context(agent);
  const Tensors y = call(next, first, {x});
  context.backward(y[0] + y[0] + y[1]);
  EXPECT_THAT(numbers_of(context.gradient(x)), ElementsAre(42));
  barrier(world());
  EXPECT_EQ(runs, 1);
  EXPECT_EQ(autograd_statistics(agent).edges_marked, 3);
  EXPECT_EQ(autograd_statistics(agent).edges_crossed, 3);
}

/// Adds random operations to `values`, some of them in nested calls, and returns a few results.
using Descend = std::function<Tensors(int callee, Tensors values, unsigned seed, int depth)>;
Tensors random_graph(Tensors values, unsigned seed, int depth, const Descend& descend,
                     const std::function<at::Tensor(int owner)>& weight) {
  std::mt19937 random(seed);
  const auto any = [&] { return values[random() % values.size()]; };
  for (int step = 0; step < 8; ++step) {
    const at::Tensor a = any();
    const at::Tensor b = any();
    const auto place = static_cast<int>(random() % world().size());
    switch (random() % (depth > 0 ? 7 : 5)) {
      case 0: values.push_back(a + b); break;
      case 1: values.push_back((a * b).tanh_()); break;
      case 2: values.push_back(a * weight(place)); break;
      case 3: values.push_back(a.chunk(3)[1] * b.flip(0)); break;
      case 4: values.push_back(a.detach() - b.sum()); break;
      default:
        for (const at::Tensor& result : descend(place, {a, b, a}, random(), depth - 1)) {
          values.push_back(result);
        }
    }
  }
  return {values.back(), any(), any()};
}

TEST_P(TorchCalls, GiveTheGradientsOfOneProcessOnRandomGraphs) {
  const auto weight_of = [](int owner) { return torch_leaf({0.5 + owner, -0.75, 1.25}); };
  const at::Tensor own = weight_of(rank);
  const std::vector<Ref> weights = share(own);
  const auto fetch = [&](int owner) { return owner == rank ? own : weights[owner].to_here(); };
  const Descend by_call = [&](int callee, Tensors values, unsigned seed, int depth) {
    values.push_back(torch_vector({1.0 * seed, 1.0 * depth}));
    return call(callee, first, values);
  };
  define(first, [&](auto& values, auto&) {
    const Numbers plan = numbers_of(values.back());
    return random_graph({values.begin(), values.end() - 1}, static_cast<unsigned>(plan[0]),
                        static_cast<int>(plan[1]), by_call, fetch);
  });
  engine_of(agent)->scramble(rank + 1, 100us);
  agent.start();

  int reached = 0;
  for (unsigned seed = 100 * rank; seed < 100U * rank + 12; ++seed) {
    Tensors leaves;
    for (int owner = 0; owner < size; ++owner) leaves.push_back(weight_of(owner));
    const at::Tensor x = leaves.emplace_back(torch_leaf({0.25, -0.5, 1}));
    const Descend here = [&](int /*callee*/, Tensors values, unsigned inner, int depth) {
      return random_graph(std::move(values), inner, depth, here, [&](int i) { return leaves[i]; });
    };
    const auto loss_of = [&](const Tensors& y) { return (y[0] * y[1] + x).sum(); };
    loss_of(here(0, {x}, seed, 2)).backward();

    const AutogradContext context(agent);
    context.backward(loss_of(random_graph({x}, seed, 2, by_call, fetch)));
    for (int i = 0; i <= size; ++i) {
      const at::Tensor found = i < size ? context.gradient(weights[i]) : context.gradient(x);
      EXPECT_THAT(numbers_of(found), Pointwise(DoubleNear(1e-9), numbers_of(leaves[i].grad())))
          << "seed " << seed << ", leaf " << i;
      reached += i < size && found.defined() ? 1 : 0;
    }
  }
  EXPECT_GT(reached, 6);
  barrier(world());
}

TEST_P(TorchCalls, DifferentiateOtherDtypesAndSparseRows) {
  agent.start();
  const at::Tensor table = placed(at::arange(8.0)).view({4, 2}).clone().requires_grad_();
  const Ref rows = share(table)[next];
  const Ref half = share(torch_vector({2}).to(at::kBFloat16).requires_grad_())[next];
  const Ref complex = share(torch_vector({3}).to(at::kComplexFloat).requires_grad_())[next];
  DistributedOptimizer optimizer(agent, {rows}, optim::SgdOptions{.lr = 1});
  const AutogradContext context(agent);
  const at::Tensor picks = torch_vector({3, 1, 3}).to(at::kLong);
  context.backward({at::embedding(rows.to_here(), picks, -1, false, /*sparse=*/true).sum(),
                    half.to_here().square().sum(), complex.to_here().abs().square().sum()});
  EXPECT_TRUE(context.gradient(rows).is_sparse());
  EXPECT_THAT(numbers_of(context.gradient(rows)), ElementsAre(0, 0, 1, 1, 0, 0, 2, 2));
  EXPECT_THAT(numbers_of(context.gradient(half)), ElementsAre(4));
  EXPECT_EQ(context.gradient(complex).item<c10::complex<float>>(), c10::complex<float>(6, 0));
  optimizer.step(context);
  EXPECT_THAT(numbers_of(rows.to_here()), ElementsAre(0, 1, 1, 2, 4, 5, 4, 5));
}

TEST_P(TorchCalls, CarryEachLibrarysGradMode) {
  define(first, [](auto&, auto&) {
    return Tensors{torch_vector({1.0 * c10::GradMode::is_enabled(), 1.0 * is_grad_enabled()})};
  });
  agent.start();
  const Ref weight = share(torch_leaf({2}))[next];
  const AutogradContext context(agent);
  {
    const at::NoGradGuard no_grad;
    EXPECT_THAT(numbers_of(call(next, first)[0]), ElementsAre(0, 1));
    EXPECT_FALSE(weight.to_here().requires_grad());
  }
  const NoGrad no_grad;
  EXPECT_THAT(numbers_of(call(next, first)[0]), ElementsAre(1, 0));
  EXPECT_TRUE(weight.to_here().requires_grad());
}

TEST_P(TorchCalls, RunBackwardInAHandlerAndCallFromBackward) {
  define(first, [&](auto& x, auto& weights) {
    const AutogradContext context(agent);
    const at::Tensor y = on_backward(times(x[0], weights[0]), [&] { weights[0].to_here(); });
    context.backward(y.sum());
    return Tensors{context.gradient(weights[0])};
  });
  agent.start();
  const std::vector<Ref> weights = share(torch_leaf({2}));
  EXPECT_THAT(numbers_of(call(next, first, {torch_vector({9})}, {weights[rank]})[0]),
              ElementsAre(9));
}

TEST_P(TorchCalls, ServeAPassDuringAnUnrelatedOneOfLibTorchs) {
  agent.start();
  const Ref weight = share(torch_leaf({2}))[0];
  if (rank == 0) {
    const at::Tensor x = torch_leaf({1});
    const at::Tensor y = on_backward(x * 4, [] {
      barrier(world());
      barrier(world());
    });
    EXPECT_THAT(numbers_of(torch::autograd::grad({y}, {x})[0]), ElementsAre(4));
    return;
  }
  barrier(world());
  const AutogradContext context(agent);
  context.backward(times(torch_vector({7}), weight));
  EXPECT_THAT(numbers_of(context.gradient(weight)), ElementsAre(7));
  barrier(world());
}

TEST_P(TorchCalls, ResumeAPassDuringAnUnrelatedOneOfLibTorchs) {
  REQUIRE_RANKS(2);
  std::atomic<bool> suspended = false;
  std::atomic<bool> unrelated = false;
  const std::function<void()> suspend = [&] {
    suspended = true;
    detail::wait_until([&] { return unrelated.load(); });
  };
  define(first, [&](auto& x, auto&) { return Tensors{on_backward(x[0] * x[0], suspend)}; });
  agent.start();
  const at::Tensor x = torch_leaf({3});
  if (rank == 0) {
    detail::wait_until([&] { return suspended.load(); });
    const at::Tensor y = on_backward(x * 4, [&] {
      unrelated = true;
      barrier(world());
    });
    EXPECT_THAT(numbers_of(torch::autograd::grad({y}, {x})[0]), ElementsAre(4));
    return;
  }
  if (rank == 1) {
    const AutogradContext context(agent);
    context.backward(call(0, first, {x})[0]);
    EXPECT_THAT(numbers_of(context.gradient(x)), ElementsAre(6));
  }
  barrier(world());
}

/// Squares, and has `adjoint` finish the gradient.
struct Square : torch::autograd::Function<Square> {
  static at::Tensor forward(torch::autograd::AutogradContext* saved, const at::Tensor& x) {
    saved->save_for_backward({x});
    return x * x;
  }

  static Tensors backward(torch::autograd::AutogradContext* saved, const Tensors& gradients) {
    return {adjoint(gradients[0] * saved->get_saved_variables()[0])};
  }

  static inline std::function<at::Tensor(const at::Tensor&)> adjoint;
};

TEST_P(TorchCalls, LetACustomFunctionCallFromAHandler) {
  const Ref two = share(torch_vector({2}))[next];
  Square::adjoint = [&](const at::Tensor& half) { return times(half, two); };
  define(first, [](const Tensors& x, auto&) { return Tensors{Square::apply(x[0])}; });
  agent.start();
  const at::Tensor x = torch_leaf({3});
  const AutogradContext context(agent);
  context.backward(call(next, first, {x})[0]);
  EXPECT_THAT(numbers_of(context.gradient(x)), ElementsAre(6));
  barrier(world());
  Square::adjoint = nullptr;
}

/// Waits on an accumulator, as data parallelism does.
struct CountsPasses final : torch::autograd::FunctionPreHook {
  explicit CountsPasses(int& count) : passes(count) {}

  Tensors operator()(const Tensors& gradients) override {
    torch::autograd::Engine::get_default_engine().queue_callback([this] { ++passes; });
    return gradients;
  }

  int& passes;
};

TEST_P(TorchCalls, AccumulateAsUsualIntoAHookedLeafOnTheCallerAlone) {
  REQUIRE_RANKS(2);
  agent.start();
  int passes = 0;
  const at::Tensor hooked = torch_leaf({3});
  const auto accumulator = torch::autograd::impl::grad_accumulator(hooked);
  accumulator->add_pre_hook(std::make_unique<CountsPasses>(passes));
  const Ref theirs = share(hooked)[next];
  const Ref weight = share(torch_leaf({2}))[next];
  const AutogradContext context(agent);
  context.backward(times(hooked, weight));
  EXPECT_EQ(passes, 1);
  EXPECT_THAT(numbers_of(hooked.grad()), ElementsAre(2));
  EXPECT_THAT(numbers_of(context.gradient(hooked)), ElementsAre(2));
  EXPECT_THAT(numbers_of(context.gradient(weight)), ElementsAre(3));
  EXPECT_THAT(thrown_by<RemoteError>([&] { context.backward(theirs.to_here()); }),
              HasSubstr("a handler may not start"));
  EXPECT_THAT(
      thrown_by<RemoteError>([&] { DistributedOptimizer(agent, {theirs}, optim::SgdOptions()); }),
      HasSubstr("give it to a local optimizer"));
  barrier(world());
}

TEST_P(TorchCalls, ReduceADataParallelModelInTheSamePass) {
  agent.start();
  const auto model = std::make_shared<torch::nn::Module>();
  const at::Tensor scale = model->register_parameter("scale", torch_vector({3}));
  const libtorch::DistributedDataParallel ddp(world(), model);
  const Ref table = share(torch_leaf({2}))[0];
  for (int step = 0; step < 2; ++step) {
    model->zero_grad();
    const AutogradContext context(agent);
    context.backward(ddp.track(times(torch_vector({1.0 * rank}), table) * scale));
    EXPECT_THAT(numbers_of(scale.grad()), ElementsAre(testing::DoubleEq(size - 1)));
    EXPECT_THAT(numbers_of(context.gradient(table)), ElementsAre(3 * rank));
  }
}

TEST_P(TorchCalls, ReportWhatGoesWrongInBackward) {
  define(first, [](auto& x, auto&) {
    return Tensors{on_backward(x[0], [] { throw std::runtime_error("bad adjoint"); })};
  });
  define(second, [](auto& x, auto&) { return Tensors{x[0].exp().add_(1)}; });
  agent.start();
  const Ref weight = share(torch_leaf({2}))[next];
  const at::Tensor x = torch_leaf({1});
  const at::Tensor stale = [&] {
    const AutogradContext earlier(agent);
    return times(x, weight);
  }();
  const AutogradContext context(agent);
  const auto failure = [&](const at::Tensor& root) {
    return thrown_by<Error>([&] { context.backward(root); });
  };
  EXPECT_THAT(failure(times(call(next, first, {x})[0], weight)), HasSubstr("bad adjoint"));
  EXPECT_THAT(failure(call(next, second, {x})[0]), HasSubstr("modified in place"));
  EXPECT_THAT(failure(stale), HasSubstr("another AutogradContext"));
  EXPECT_THAT(failure(torch_leaf({1, 2})), HasSubstr("Double[2] is not a single"));
  EXPECT_THAT(failure(torch_vector({1})), HasSubstr("no history"));
  EXPECT_THAT(failure({}), HasSubstr("undefined"));
  EXPECT_THAT(thrown_by<StateError>([&] { times(x, weight).backward(); }),
              HasSubstr("AutogradContext's backward"));
  EXPECT_THAT(numbers_of(context.gradient(x)), IsEmpty());
  context.backward(times(x, weight));
  EXPECT_THAT(numbers_of(context.gradient(x)), ElementsAre(2));
}

}  // namespace
}  // namespace cohort::test
