// LibTorch's tensors in calls, distributed autograd and the distributed optimizer. Unless a test
// says otherwise, all ranks run it at once.

#include <random>

#include <ATen/ops/embedding.h>
#include <ATen/ops/linear.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/nn/module.h>

#include <cohort/autograd/grad_mode.hpp>
#include <cohort/checkpoint/checkpointer.hpp>
#include <cohort/libtorch/data_parallel.hpp>
#include <cohort/libtorch/model_parallel.hpp>
#include <cohort/optim/adam.hpp>
#include <cohort/optim/sgd.hpp>

#include "libtorch/checks.hpp"
#include "rpc/engine.hpp"
#include "surrogate/trainers.hpp"

namespace cohort::test {
namespace {

using namespace std::chrono_literals;
using libtorch::AutogradContext;
using libtorch::DistributedOptimizer;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pointwise;
using Ref = rpc::RRef<at::Tensor>;
using Tensors = std::vector<at::Tensor>;

/// Tests define what it does. One signature for all keeps this file quick to compile.
using Function = rpc::Function<Tensors(Tensors, std::vector<Ref>)>;
constexpr Function first{"first"};
constexpr Function second{"second"};
constexpr Function multiply{"multiply"};

class TorchCalls : public testing::TestWithParam<rpc::Mode>, protected Ring {
 protected:
  using Body = std::function<Tensors(const Tensors&, const std::vector<Ref>&)>;

  TorchCalls() {
    enable_model_parallel(agent);
    define(multiply, [](auto& x, auto& w) { return Tensors{x[0] * w[0].local_value()}; });
  }

  void TearDown() override {
    barrier(world());
    const auto deadline = detail::Clock::now() + 20s;
    const auto live = [&] { return autograd_statistics(agent).live_contexts; };
    detail::wait_until([&] { return live() == 0 || detail::Clock::now() > deadline; });
    EXPECT_EQ(live(), 0);
    agent.shutdown();
  }

  void define(const Function& function, Body body) { agent.define(function, std::move(body)); }

  Tensors call(int callee, const Function& function, const Tensors& tensors = {},
               const std::vector<Ref>& references = {}) {
    return agent.call(callee, function, tensors, references);
  }

  /// On the owner of `weight`.
  at::Tensor times(const at::Tensor& x, const Ref& weight) {
    return call(weight.owner(), multiply, {x}, {weight})[0];
  }

  /// Collective. Each rank's tensor, by rank.
  std::vector<Ref> share(const at::Tensor& own) {
    return all_gather_object(world(), agent.own(own));
  }

  rpc::Agent agent{world(), {.mode = GetParam(), .timeout = 30s}};
};

INSTANTIATE_TEST_SUITE_P(, TorchCalls, testing::Values(rpc::Mode::threaded, rpc::Mode::polled),
                         [](const auto& mode) { return mode.index == 0 ? "threaded" : "polled"; });

/// `x`, with `action` to run when a backward pass reaches it.
at::Tensor on_backward(const at::Tensor& x, std::function<void()> action) {
  at::Tensor same = x * 1;
  same.register_hook([action = std::move(action)](const at::Tensor& /*gradient*/) { action(); });
  return same;
}

// Calls.

TEST_P(TorchCalls, CarryTensorsAsTheyWereAtTheCall) {
  define(first, [](auto& x, auto&) { return Tensors{x[0].add_(1), x[1], x[2]}; });
  agent.start();
  const at::Tensor large = at::arange(100000.0);
  const auto answer = agent.call_async(next, first, {large, {}, torch_leaf({2})}, {});
  large.zero_();
  EXPECT_TRUE(answer.get()[0].equal(at::arange(100000.0) + 1));
  EXPECT_FALSE(answer.get()[1].defined());
  EXPECT_FALSE(answer.get()[2].requires_grad());
}

TEST_P(TorchCalls, LeaveTensorsBehindReferences) {
  constexpr rpc::Function<at::Tensor(double)> make{"make"};
  agent.define(make, [](double value) { return torch_vector({value}); });
  agent.start();
  EXPECT_THAT(numbers_of(agent.remote(next, make, 5).to_here()), ElementsAre(5));
  const at::Tensor own = torch_vector({1});
  const std::vector<Ref> all = share(own);
  all[rank].write()->fill_(rank);
  barrier(world());
  EXPECT_THAT(numbers_of(all[next].to_here()), ElementsAre(next));
  EXPECT_TRUE(all[rank].local_value().is_same(own));
}

TEST_P(TorchCalls, ShareOneLockAmongAParametersReferences) {
  agent.start();
  const at::Tensor own = torch_leaf({1});
  const Ref written = agent.own(own);
  const Ref read = agent.own(own);
  Future<at::Tensor> copy;
  {
    const auto locked = written.write();
    copy = read.to_here_async();
    times(own, read);  // The read has been served by now, if nothing holds it up.
    locked->detach().fill_(2);
  }
  EXPECT_THAT(numbers_of(copy.get()), ElementsAre(2));
}

TEST_P(TorchCalls, GiveEachHandlerItsOwnModes) {
  const auto modes = [] {
    return torch_vector(
        {1.0 * c10::GradMode::is_enabled(), 1.0 * c10::InferenceMode::is_enabled()});
  };
  define(first, [=](auto&, auto&) { return Tensors{modes()}; });
  define(second, [&](auto&, auto&) {
    const c10::InferenceMode inference;
    const at::Tensor of_another = call(rank, first)[0];  // It runs while this one is suspended.
    return Tensors{of_another, modes()};
  });
  agent.start();
  for (int round = 0; round < 20; ++round) {
    const c10::InferenceMode inference(round % 2 == 0);
    const Tensors seen = call(next, second);
    EXPECT_THAT(numbers_of(seen[0]), ElementsAre(1, 0));
    EXPECT_THAT(numbers_of(seen[1]), ElementsAre(0, 1));
    EXPECT_FALSE(seen[0].is_inference());
    EXPECT_EQ(c10::InferenceMode::is_enabled(), round % 2 == 0);
  }
  barrier(world());
}

TEST_P(TorchCalls, GiveHandlersAThreadsStack) {
  define(first, [](auto&, auto&) {
    std::array<volatile char, (4 << 20)> frame;
    for (std::size_t place = frame.size(); place > 0; place -= 4096) frame[place - 1] = 1;
    return Tensors{torch_vector({1.0 * frame.back()})};
  });
  agent.start();
  EXPECT_THAT(numbers_of(call(next, first)[0]), ElementsAre(1));
}

TEST_P(TorchCalls, LetAHandlerWaitInsideLibTorchsOwnPass) {
  define(first, [](auto& x, auto&) { return x; });
  define(second, [&](auto& x, auto&) {
    const at::Tensor leaf = x[0].detach().requires_grad_();
    const int pass_before = torch::autograd::get_current_graph_task_id();
    on_backward(leaf * leaf, [&] {
      const int pass = torch::autograd::get_current_graph_task_id();
      EXPECT_EQ(call(0, first, {at::arange(20000.0)})[0].numel(), 20000);
      EXPECT_EQ(torch::autograd::get_current_graph_task_id(), pass);
    }).backward();
    EXPECT_EQ(torch::autograd::get_current_graph_task_id(), pass_before);
    return Tensors{leaf.grad()};
  });
  agent.start();
  if (rank != 0 || size == 1) return;
  std::vector<Future<Tensors>> answers;
  answers.reserve(8);
  for (int i = 0; i < 8; ++i) {
    answers.push_back(agent.call_async(1, second, {torch_vector({1.0 * i})}, {}));
  }
  for (int i = 0; i < 8; ++i) EXPECT_THAT(numbers_of(answers[i].get()[0]), ElementsAre(2 * i));
}

TEST_P(TorchCalls, TimeOutWhereLibTorchsOwnPassHoldsUpAHandler) {
  define(first, [](auto& x, auto&) { return x; });
  define(second, [&](auto&, auto&) {
    on_backward(torch_leaf({1}), [&] {
      agent.call(rank, {.timeout = 50ms}, first, {}, {});
    }).backward();
    return Tensors();
  });
  agent.start();
  EXPECT_THAT(thrown_by<RemoteError>([&] { call(next, second); }), HasSubstr("has not answered"));
}

// Beyond a depth of 60 a pass needs the engine's threads, as every pass on a GPU does.
TEST_P(TorchCalls, LeaveLibTorchsEngineItsThreads) {
  using torch::autograd::Engine;
  agent.start();
  for (Engine* const engine : {&Engine::get_base_engine(), &Engine::get_default_engine()}) {
    int depth = 0;
    std::function<void()> descend;
    descend = [&] {
      if (++depth == 70) return;
      const at::AutoGradMode recording(true);
      const at::Tensor y = on_backward(torch_leaf({1}), descend);
      engine->execute({torch::autograd::impl::gradient_edge(y)}, {torch_vector({1})},
                      /*keep_graph=*/false, /*create_graph=*/false, /*accumulate_grad=*/true);
    };
    descend();
    EXPECT_EQ(depth, 70);
  }
}

// Distributed autograd.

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
  agent.engine()->scramble(rank + 1, 100us);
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
  const at::Tensor table = at::arange(8.0).view({4, 2}).clone().requires_grad_();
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

// The distributed optimizer.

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
  const at::Tensor unpinned = (own * own).sum();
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
  EXPECT_THAT(thrown_by<c10::Error>([&] { unpinned.backward(); }), HasSubstr("inplace operation"));

  const at::Tensor square = (own * own).sum();
  own.detach().zero_();
  EXPECT_THAT(thrown_by<StateError>([&] { slow.backward(square); }), HasSubstr("in place"));
}

TEST_P(TorchCalls, LoseNoStepOfConcurrentTrainers) {
  agent.start();
  const at::Tensor own = at::full({20000}, 0.0, at::kDouble).requires_grad_();
  const Ref weight = share(own)[0];
  DistributedOptimizer optimizer(agent, {weight}, optim::SgdOptions{.lr = 1});
  for (int step = 0; step < 20; ++step) {
    const AutogradContext context(agent);
    const at::Tensor x = at::full({20000}, 1.0, at::kDouble).requires_grad_();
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
