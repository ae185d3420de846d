// LibTorch's tensors in calls and references.

#include "libtorch/calls.hpp"

namespace cohort::test {
namespace {

INSTANTIATE_TEST_SUITE_P(, TorchCalls, testing::Values(rpc::Mode::threaded, rpc::Mode::polled),
                         [](const auto& mode) { return mode.index == 0 ? "threaded" : "polled"; });

TEST_P(TorchCalls, CarryTensorsAsTheyWereAtTheCall) {
  define(first, [](auto& x, auto&) { return Tensors{x[0].add_(1), x[1], x[2]}; });
  agent.start();
  const at::Tensor large = placed(at::arange(100000.0));
  const auto answer = agent.call_async(next, first, {large, {}, torch_leaf({2})}, {});
  large.zero_();
  EXPECT_TRUE(answer.get()[0].equal(placed(at::arange(100000.0) + 1)));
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

}  // namespace
}  // namespace cohort::test
