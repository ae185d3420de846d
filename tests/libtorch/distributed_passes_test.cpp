// Where LibTorch's own passes and optimizers meet distributed autograd, and the form of its sums.

#include <future>
#include <set>

#include <ATen/ops/_sparse_mm.h>
#include <ATen/ops/gather.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/optim/sgd.h>

#include <cohort/libtorch/collectives.hpp>
#include <cohort/optim/sgd.hpp>

#include "libtorch/calls.hpp"

namespace cohort::test {
namespace {

/// Keeps only the input of `block`, and runs that again in backward.
struct Recomputed : torch::autograd::Function<Recomputed> {
  static at::Tensor forward(torch::autograd::AutogradContext* saved, const at::Tensor& x) {
    saved->save_for_backward({x});
    return block(x);
  }

  static Tensors backward(torch::autograd::AutogradContext* saved, const Tensors& gradients) {
    const at::AutoGradMode recording(true);
    const at::Tensor input = saved->get_saved_variables()[0].detach().requires_grad_();
    torch::autograd::backward({block(input)}, gradients);
    return {input.grad()};
  }

  static inline std::function<at::Tensor(const at::Tensor&)> block;
};

TEST_P(TorchCalls, TrainAStageThatRecomputes) {
  const at::Tensor trained = torch_leaf({3});
  const at::Tensor unreferenced = torch_leaf({7});
  Recomputed::block = [&](const at::Tensor& x) { return x * trained + unreferenced; };
  define(first,
         [&](const Tensors& x, auto&) { return Tensors{Recomputed::apply(x[0]) + trained}; });
  define(second, [&](auto&, auto&) {
    const auto count = static_cast<double>(libtorch::context_gradients().size());
    return Tensors{libtorch::context_gradient(unreferenced), torch_vector({count})};
  });
  agent.start();
  const Ref weight = share(trained)[next];
  DistributedOptimizer optimizer(agent, {weight}, optim::SgdOptions{.lr = 1});
  const at::Tensor x = torch_leaf({5});
  const AutogradContext context(agent);
  context.backward(call(next, first, {x})[0] + call(next, first, {x * 2})[0]);
  EXPECT_THAT(numbers_of(context.gradient(x)), ElementsAre(9));
  EXPECT_THAT(numbers_of(call(next, second)[0]), ElementsAre(2));
  EXPECT_THAT(numbers_of(call(next, second)[1]), ElementsAre(2)) << "recomputed inputs are kept";
  optimizer.step(context);
  EXPECT_THAT(numbers_of(weight.to_here()), ElementsAre(3 - 15 - 2));
  barrier(world());
  EXPECT_FALSE(trained.grad().defined() || unreferenced.grad().defined());
  Recomputed::block = nullptr;
}

TEST_P(TorchCalls, RefuseARecomputationThatLeavesTheRank) {
  agent.start();
  const Ref weight = share(torch_leaf({3}))[next];
  const AutogradContext context(agent);
  Recomputed::block = [fetched = weight.to_here()](const at::Tensor& x) { return x * fetched; };
  EXPECT_THAT(thrown_by<StateError>([&] { context.backward(Recomputed::apply(torch_leaf({5}))); }),
              HasSubstr("make it an input of the function"));
  Recomputed::block = nullptr;
}

TEST_P(TorchCalls, RefuseADerivativeThatMayCrossRanks) {
  define(first, [](const Tensors& x, auto&) {
    const at::Tensor u = x[0] * x[0] * x[1];
    return torch::autograd::grad({u}, {x[0]}, {}, true, /*create_graph=*/true);
  });
  agent.start();
  const at::Tensor own = torch_leaf({2});
  const std::vector<Ref> weights = share(own);
  const at::Tensor x = torch_leaf({5});
  const at::Tensor head = torch_leaf({3});
  const auto refusal = [](const at::Tensor& u, const at::Tensor& of) {
    return thrown_by<StateError>([&] { torch::autograd::grad({u}, {of}, {}, true); });
  };
  at::Tensor u;
  {
    const AutogradContext context(agent);
    const at::Tensor y = times(x * 1, weights[next]);
    u = y * head + x;
    EXPECT_THAT(refusal(u, x), HasSubstr("may lead through a tensor from rank"));
    EXPECT_THAT(refusal(weights[rank].to_here() + own, own), HasSubstr("may lead through"));
    EXPECT_THAT(thrown_by<StateError>([&] { u.backward({}, true, false, Tensors{x}); }),
                HasSubstr("may lead through"));
    const Tensors local = torch::autograd::grad({u}, {head, y}, {}, true);
    EXPECT_THAT(numbers_of(local[0]), ElementsAre(10));
    EXPECT_THAT(numbers_of(local[1]), ElementsAre(3));

    context.backward(call(next, first, {x, head})[0]);  // A derivative within a stage is local.
    EXPECT_THAT(numbers_of(context.gradient(x)), ElementsAre(6));
  }
  EXPECT_THAT(refusal(u, x), HasSubstr("may lead through"));
}

TEST_P(TorchCalls, GiveTorchOptimItsGradientsOnTheCallingRank) {
  agent.start();
  const Ref two = share(torch_vector({2}))[next];
  const at::Tensor weight = torch_leaf({20});
  torch::optim::SGD local(Tensors{weight}, 1.0);
  const auto pass = [&](bool reads) {
    const AutogradContext context(agent);
    context.backward(times(weight, two));
    if (reads) {
      EXPECT_THAT(numbers_of(context.gradient(weight)), ElementsAre(2));
    }
  };
  pass(/*reads=*/false);
  local.step();
  EXPECT_THAT(numbers_of(weight), ElementsAre(18));
  for (const bool set_to_none : {true, false}) {
    local.zero_grad(set_to_none);
    pass(/*reads=*/true);
    pass(/*reads=*/false);
    local.step();
  }
  EXPECT_THAT(numbers_of(weight), ElementsAre(10));
}

TEST_P(TorchCalls, KeepAContextsGradientApartFromThoseOfLibTorchsOwnPasses) {
  agent.start();
  const Ref two = share(torch_vector({2}))[next];
  const at::Tensor weight = torch_leaf({10});
  const torch::optim::SGD local(Tensors{weight}, 1.0);
  const auto pass = [&] {
    const AutogradContext context(agent);
    context.backward(times(weight, two));
  };
  pass();
  (weight * 5).backward();
  EXPECT_THAT(numbers_of(weight.grad()), ElementsAre(5));
  expect_no_contexts();
  EXPECT_THAT(thrown_by<StateError>(pass), HasSubstr("torch::optim steps from"));
  pass();
  EXPECT_THAT(numbers_of(weight.grad()), ElementsAre(5));
  expect_no_contexts();
  EXPECT_THAT(thrown_by<StateError>(pass), HasSubstr("torch::optim steps from"));
}

TEST_P(TorchCalls, NoticeThatAnOwnersTorchOptimMissesItsGradients) {
  const at::Tensor own = torch_leaf({10});
  torch::optim::SGD local(Tensors{own}, 1.0);
  define(first, [&](const Tensors& x, auto&) { return Tensors{x[0] * own}; });
  define(second, [&](const Tensors& hands_over, auto&) {
    if (!hands_over.empty()) own.mutable_grad() = libtorch::context_gradient(own);
    local.step();
    return Tensors{own.detach()};
  });
  agent.start();
  const at::Tensor two = torch_vector({2});
  const auto train = [&](const Tensors& hands_over) {
    expect_no_contexts();
    const AutogradContext context(agent);
    context.backward(call(next, first, {two})[0]);
    return numbers_of(call(next, second, hands_over)[0]);
  };
  EXPECT_THAT(train({}), ElementsAre(10));
  EXPECT_THAT(thrown_by<Error>([&] { train({}); }), HasSubstr("torch::optim steps from"));
  EXPECT_THAT(train({two}), ElementsAre(8));
  EXPECT_THAT(train({two}), ElementsAre(6));
  barrier(world());
}

TEST_P(TorchCalls, NoticeAMissedGradientThatTheOwnersOwnPassFollows) {
  const at::Tensor own = torch_leaf({10});
  const torch::optim::SGD local(Tensors{own}, 1.0);
  define(first, [&](const Tensors& x, auto&) { return Tensors{x[0] * own}; });
  agent.start();
  {
    const AutogradContext context(agent);
    context.backward(call(next, first, {torch_vector({2})})[0]);
    barrier(world());
    context.backward(own * 3);
    barrier(world());
  }
  expect_no_contexts();
  const AutogradContext context(agent);
  EXPECT_THAT(thrown_by<StateError>([&] { context.backward(own * 3); }),
              HasSubstr("torch::optim steps from"));
}

TEST_P(TorchCalls, NoticeAGradientThatIsAddedToGradByHand) {
  agent.start();
  const at::Tensor weight = torch_leaf({10});
  torch::optim::SGD local(Tensors{weight}, 1.0);
  const auto pass = [&] {
    const AutogradContext context(agent);
    context.backward(weight * 2);
    return context.gradient(weight);
  };
  for (int step = 0; step < 2; ++step) {
    weight.mutable_grad() = pass() / 2;
    local.step();
  }
  EXPECT_THAT(numbers_of(weight), ElementsAre(8));
  local.zero_grad();
  const at::Tensor gradient = pass();
  weight.mutable_grad() = weight.grad() + gradient;
  EXPECT_THAT(thrown_by<StateError>([&] { pass(); }), HasSubstr("counts it twice"));
}

TEST_P(TorchCalls, LetAReducedValueBeOnlyARoot) {
  agent.start();
  const Ref two = share(torch_vector({2}))[next];
  const at::Tensor x = torch_leaf({3});
  const AutogradContext context(agent);
  const at::Tensor norm = (x * x).sum();
  all_reduce(world(), norm);
  const BackwardOptions again{.retain_graph = true};
  for (const at::Tensor& loss : {(x / norm).sum(), times(norm, two)}) {
    EXPECT_THAT(thrown_by<StateError>([&] { context.backward(loss, again); }),
                HasSubstr("no gradient can flow"));
  }
  context.backward(norm);
  EXPECT_THAT(numbers_of(context.gradient(x)), ElementsAre(6));
}

TEST_P(TorchCalls, StartCollectivesInOneOrderWhicheverGradientComesFirst) {
  define(first, [](const Tensors& x, auto&) { return Tensors{x[0] * 2}; });
  agent.start();
  const Tensors x{torch_leaf({1}), torch_leaf({1})};
  const AutogradContext context(agent);
  Tensors y{autograd::all_reduce(world(), x[0]), 3 * autograd::all_reduce(world(), x[1])};
  y[rank % 2] = call(next, first, {y[rank % 2] / 2})[0];
  context.backward(y[0] + y[1]);
  EXPECT_THAT(numbers_of(context.gradient(x[0])), ElementsAre(size));
  EXPECT_THAT(numbers_of(context.gradient(x[1])), ElementsAre(3 * size));
}

TEST_P(TorchCalls, RecomputeCollectivesInOneOrderWhicheverGradientComesFirst) {
  define(first, [](const Tensors& x, auto&) { return Tensors{x[0] * 2}; });
  agent.start();
  Recomputed::block = [](const at::Tensor& input) { return autograd::all_reduce(world(), input); };
  const Tensors x{torch_leaf({1}), torch_leaf({1})};
  const AutogradContext context(agent);
  Tensors y{Recomputed::apply(x[0]), 3 * Recomputed::apply(x[1])};
  y[rank % 2] = call(next, first, {y[rank % 2] / 2})[0];
  context.backward(y[0] + y[1]);
  EXPECT_THAT(numbers_of(context.gradient(x[0])), ElementsAre(size));
  EXPECT_THAT(numbers_of(context.gradient(x[1])), ElementsAre(3 * size));

  const auto on_another_thread = [&] { return Recomputed::apply(x[0]); };
  const at::Tensor both =
      std::async(std::launch::async, on_another_thread).get() + Recomputed::apply(x[1]);
  EXPECT_THAT(thrown_by<StateError>([&] { context.backward(call(next, first, {both})[0]); }),
              HasSubstr("several threads"));
  Recomputed::block = nullptr;
}

TEST_P(TorchCalls, WeighACollectiveBySampleCountsOrRefuse) {
  REQUIRE_RANKS(2);
  agent.start();
  const Ref one = share(torch_vector({1}))[next];
  const auto model = std::make_shared<torch::nn::Module>();
  const at::Tensor scale = model->register_parameter("scale", torch_vector({3}));
  const libtorch::DistributedDataParallel ddp(world(), model);
  ddp.set_sample_count(rank + 1);
  const at::Tensor x = torch_leaf({1});
  const auto reduced = [](const at::Tensor& own) { return autograd::all_reduce(world(), own); };
  const auto pass = [&](const std::function<at::Tensor()>& forward) {
    const AutogradContext context(agent);
    context.backward(forward() * (rank + 1));
  };

  Recomputed::block = [&](const at::Tensor& input) { return reduced(input * scale); };
  pass([&] { return Recomputed::apply(x * 1); });
  // Rank r's loss has the slope size * (r + 1), and a weight in proportion to r + 1.
  EXPECT_THAT(numbers_of(scale.grad()), ElementsAre(DoubleNear(size * (2.0 * size + 1) / 3, 1e-9)));

  const auto expect_refusal = [&](const std::function<at::Tensor()>& forward) {
    EXPECT_THAT(thrown_by<StateError>([&] { pass(forward); }), HasSubstr("sample counts differ"));
  };
  expect_refusal([&] { return reduced(times(scale * 1, one)); });
  Recomputed::block = reduced;
  expect_refusal([&] { return Recomputed::apply(scale * 1); });
  Recomputed::block = [&](const at::Tensor& input) { return input * scale; };
  expect_refusal([&] { return reduced(Recomputed::apply(x * 1)); });
  Recomputed::block = nullptr;
}

TEST_P(TorchCalls, RefuseAReadThatBeganBeforeTheContext) {
  agent.start();
  const Future<at::Tensor> weight = share(torch_leaf({2}))[next].to_here_async();
  const Future<at::Tensor> data = share(torch_vector({3}))[next].to_here_async();
  const AutogradContext context(agent);
  EXPECT_THAT(thrown_by<StateError>([&] { weight.wait(); }), HasSubstr("began outside"));
  EXPECT_THAT(numbers_of(data.get()), ElementsAre(3));
}

TEST_P(TorchCalls, RefuseARemoteValueThatBeganBeforeTheContext) {
  constexpr rpc::Function<at::Tensor(at::Tensor, bool)> make{"make"};
  agent.define(make,
               [](const at::Tensor& x, bool trains) { return (x * 2).requires_grad_(trains); });
  agent.start();
  const at::Tensor x = torch_leaf({5});
  const Ref computed = agent.remote(next, make, x, false);
  const Ref parameter = agent.remote(next, make, x, true);
  const AutogradContext context(agent);
  EXPECT_THAT(thrown_by<Error>([&] { computed.to_here(); }), HasSubstr("began outside"));
  EXPECT_THAT(thrown_by<Error>([&] { times(x, computed); }), HasSubstr("began outside"));
  context.backward(times(x, parameter));
  EXPECT_THAT(numbers_of(context.gradient(parameter)), ElementsAre(5));
}

TEST_P(TorchCalls, RefuseWhatAThreadFetchesForAnothersContextBetweenItsOwn) {
  agent.start();
  const Ref weight = share(torch_leaf({3}))[next];
  const AutogradContext context(agent);
  const at::Tensor fetched = std::async(std::launch::async, [&] {
                               { const AutogradContext earlier(agent); }
                               return weight.to_here();
                             }).get();
  EXPECT_THAT(thrown_by<StateError>([&] { context.backward(fetched + torch_leaf({1})); }),
              HasSubstr("not in this AutogradContext"));
  (fetched * 2).backward();
  EXPECT_THAT(numbers_of(fetched.grad()), ElementsAre(2));
}

TEST_P(TorchCalls, KeepGradientsSparseInSeveralDimensions) {
  define(first, [](const Tensors& x, auto&) {
    const at::Tensor picks = torch_vector({1, 0}).to(at::kLong).view({2, 1});
    return Tensors{at::gather(x[0], 1, picks, /*sparse_grad=*/true).sum() +
                   at::_sparse_mm(x[1], torch_vector({3, 4}).view({2, 1})).sum()};
  });
  agent.start();
  const at::Tensor table = torch_vector({1, 2, 3, 4}).view({2, 2}).clone().requires_grad_();
  const at::Tensor matrix = torch_vector({5, 0, 0, 6}).view({2, 2}).to_sparse().requires_grad_();
  DistributedOptimizer optimizer(agent, {agent.own(table)}, optim::SgdOptions{.lr = 1});
  const AutogradContext context(agent);
  context.backward(call(next, first, {table, matrix})[0]);
  EXPECT_TRUE(context.gradient(table).is_sparse());
  EXPECT_TRUE(context.gradient(matrix).is_sparse());
  EXPECT_THAT(numbers_of(context.gradient(matrix)), ElementsAre(3, 0, 0, 4));
  optimizer.step(context);
  EXPECT_THAT(numbers_of(table), ElementsAre(1, 1, 2, 4));
}

TEST_P(TorchCalls, SumInOneOrderWhicheverRankIsSlow) {
  define(first, [](const Tensors& x, auto&) {
    const auto delay = std::chrono::milliseconds(x[2].item<int>());
    return Tensors{on_backward(x[0] * x[1], [delay] {
      const auto end = detail::Clock::now() + delay;
      detail::wait_until([&] { return detail::Clock::now() >= end; });
    })};
  });
  agent.start();
  if (rank != 0) return;
  const Numbers factors{1e17, 1, -1e17};  // The 1 survives only if it is added last.
  std::set<Numbers> outcomes;
  for (int slow = 0; slow < 3; ++slow) {
    const at::Tensor x = torch_leaf({1});
    const at::Tensor inside = torch_leaf({1});
    Recomputed::block = [&](const at::Tensor& input) { return input * inside; };
    const AutogradContext context(agent);
    Tensors terms;
    for (int i = 0; i < 3; ++i) {
      const Tensors arguments{Recomputed::apply(x), torch_vector({factors[i]}),
                              torch_vector({i == slow ? 30.0 : 0.0})};
      terms.push_back(call((i + 1) % size, first, arguments)[0]);
    }
    context.backward(terms);
    outcomes.insert({context.gradient(x).item<double>(), context.gradient(inside).item<double>()});
  }
  EXPECT_EQ(outcomes.size(), 1);
  Recomputed::block = nullptr;
}

}  // namespace
}  // namespace cohort::test
