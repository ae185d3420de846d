// A step that would make the ranks differ throws on all of them, before it writes anything.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <cohort/autograd/autograd.hpp>
#include <cohort/comm/all_reduce.hpp>
#include <cohort/comm/point_to_point.hpp>
#include <cohort/data_parallel/sharded_optimizer.hpp>
#include <cohort/data_parallel/sync_params.hpp>
#include <cohort/nn/embedding.hpp>
#include <cohort/nn/linear.hpp>
#include <cohort/optim/adam.hpp>
#include <cohort/optim/sgd.hpp>

#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::FloatNear;
using testing::HasSubstr;

constexpr optim::SgdOptions sgd{.lr = 1, .momentum = 0.5};

struct Training {
  explicit Training(const DataParallelOptions& options = {}) : ddp(world(), model, options) {}

  /// Gives each weight the gradient 1.
  void backward() {
    optimizer.zero_grad();
    sum(ddp(Tensor::ones({1, 50}))).backward();
  }

  void step() {
    backward();
    optimizer.step();
  }

  /// The message of the error that `action` throws, which must leave the weights as they are.
  std::string refusal(const std::function<void()>& action) const {
    const auto before = model.weight().to_vector<float>();
    std::string message = thrown_by<MismatchError>(action);
    EXPECT_EQ(model.weight().to_vector<float>(), before);
    return message;
  }

  std::string refused_step() {
    return refusal([this] { optimizer.step(); });
  }

  nn::Linear model{50, 40};
  DistributedDataParallel ddp;
  optim::Sgd optimizer{model.parameters(), sgd};
};

void set_one_element(const Tensor& matrix) {
  slice(slice(matrix.detach(), 0, 1, 2), 1, 1, 2).fill(7);
}

TEST(Drift, EditsOnAllRanksThatDifferInOneElementStopTheStep) {
  REQUIRE_RANKS(2);
  Training training;
  for (const int column : {0, 1, 17, 49}) {
    training.backward();
    const Tensor last_row = slice(training.model.weight().grad(), 0, 39, 40);
    slice(last_row, 1, column, column + 1).fill(me());
    EXPECT_THAT(training.refused_step(), HasSubstr("the gradient of 'weight'")) << column;
  }
  training.backward();
  slice(training.model.bias().grad(), 0, 39, 40).fill(me());
  EXPECT_THAT(training.refused_step(), HasSubstr("the gradient of 'bias'"));
}

TEST(Drift, WhatOneRankChangesAloneStopsTheStep) {
  REQUIRE_RANKS(2);
  const std::pair<const char*, void (*)(Training&)> changes[] = {
      {"the learning rate of 'weight'", [](Training& t) { t.optimizer.set_lr(2); }},
      {"the learning rate of 'weight'", [](Training& t) { t.optimizer.set_lr_factor(0.5); }},
      {"an option of the optimizer of 'weight'",
       [](Training& t) { t.optimizer.set_options(0, {.lr = 1, .momentum = 0.6}); }},
      {"an option of the optimizer of 'weight'",
       [](Training& t) {
         t.optimizer.set_options(0, {.lr = 1, .momentum = 0.5, .nesterov = true});
       }},
      {"the optimizer's state for 'weight'",
       [](Training& t) { t.optimizer = optim::Sgd(t.model.parameters(), sgd); }},
      {"the choice of optimizer for 'weight'",
       [](Training& t) { t.optimizer = optim::Sgd({t.model.bias()}, sgd); }},
      {"the gradient of 'weight'", [](Training& t) { set_one_element(t.model.weight().grad()); }},
      {"the gradient of 'weight'",
       [](Training& t) { optim::clip_grad_norm(t.model.parameters(), 1); }},
      {"the gradient of 'bias'", [](Training& t) { set_gradient(t.model.bias(), {}); }},
      {"the gradient of 'bias'",
       [](Training& t) { set_gradient(t.model.bias(), {Tensor::zeros({40})}); }},
      {"apart: 'weight'", [](Training& t) { set_one_element(t.model.weight()); }}};
  for (const auto& [subject, change] : changes) {
    Training training;
    training.step();
    training.backward();
    if (me() == 1) change(training);
    EXPECT_THAT(training.refused_step(),
                HasSubstr(std::string(subject) + " differs between ranks 0 and 1"));
  }
}

TEST(Drift, EditsThatAllRanksMakeMustBeAlike) {
  REQUIRE_RANKS(2);
  Training training;
  training.backward();
  optim::clip_grad_norm(training.model.parameters(), 1 + me());
  EXPECT_THAT(training.refused_step(), HasSubstr("the gradient of 'weight'"));

  training.backward();
  training.model.bias().detach().fill(me());
  EXPECT_THAT(training.refused_step(), HasSubstr("'bias' differs"));

  sync_params(world(), training.model, 0);
  optim::clip_grad_norm(training.model.parameters(), 1);
  training.optimizer.step();
}

TEST(Drift, AnEditOfARowOfASparseTableIsFound) {
  REQUIRE_RANKS(2);
  const nn::Embedding table(1000, 4, {.sparse = true});
  const DistributedDataParallel ddp(world(), table);
  optim::Adam optimizer(table.parameters(), {});
  if (me() == 1) set_one_element(table.weight());
  EXPECT_THAT(thrown_by<MismatchError>([&] {
                sum(ddp(Tensor::from(std::vector{me()}))).backward();
                optimizer.step();
              }),
              HasSubstr("'weight' differs"));
}

TEST(Drift, AWriteThatChangesNothingIsNoError) {
  Training training;
  training.model.weight().detach().fill(0);
  training.backward();
  if (me() == 0) {
    training.model.weight().detach().fill(0);
    training.model.weight().grad().fill(training.model.weight().grad().to_vector<float>()[0]);
  }
  training.optimizer.step();
  EXPECT_THAT(training.model.weight().to_vector<float>(), Each(FloatNear(-1, 1e-6)));
}

TEST(Drift, AWriteThroughAKeptPointerShowsAtTheNextPass) {
  REQUIRE_RANKS(2);
  Training training;
  auto* const bias = static_cast<float*>(training.model.bias().detach().mutable_view().data());
  training.step();
  std::fill_n(bias, 40, me());
  EXPECT_THAT(training.refusal([&] { training.backward(); }), HasSubstr("'bias' differs"));
  EXPECT_FALSE(training.model.weight().grad().defined());
  sync_params(world(), training.model, 0);
  training.step();
}

TEST(Drift, AWriteToOneElementThroughAKeptPointerShowsWithin64Passes) {
  REQUIRE_RANKS(2);
  Training training;
  auto* const weight = static_cast<float*>(training.model.weight().detach().mutable_view().data());
  training.step();
  weight[1999] = static_cast<float>(me());
  EXPECT_THAT(training.refusal([&] {
    for (int pass = 0; pass < 64; ++pass) training.backward();
  }),
              HasSubstr("'weight' differs"));
}

TEST(Drift, ARankThatSkipsOrAddsAStepCausesAnError) {
  REQUIRE_RANKS(2);
  for (const bool adds : {false, true}) {
    Training training;
    adds ? training.step() : training.backward();
    const bool steps = (me() == 1) == adds;
    EXPECT_THAT(training.refusal([&] { steps ? training.optimizer.step() : training.backward(); }),
                AllOf(HasSubstr("an optimizer's step"), HasSubstr("backward pass")));
  }
}

TEST(Drift, ARankThatSkipsAStepAndLogsItsLossCausesAnError) {
  REQUIRE_RANKS(2);
  Training training;
  training.backward();
  double loss = 1;
  EXPECT_THAT(
      training.refusal([&] { me() == 1 ? all_reduce(world(), loss) : training.optimizer.step(); }),
      AllOf(HasSubstr("an optimizer's step"), HasSubstr("all_reduce")));
  training.step();
}

TEST(Drift, JoinedRanksHearOfIt) {
  REQUIRE_RANKS(3);
  Training training;
  EXPECT_THAT(training.refusal([&] {
    if (me() == 0) return training.ddp.join(training.optimizer);
    training.optimizer.set_lr(me());
    training.step();
  }),
              HasSubstr("the learning rate of 'weight' differs between ranks 1 and 2"));
}

TEST(Drift, SeveralOptimizersAndModelsAndStepsThatAllSkipAreFine) {
  Training a;
  Training b;
  const Tensor own = Tensor::zeros({1}).set_requires_grad();
  optim::Sgd weights({a.model.weight(), b.model.weight()}, {.lr = 1});
  weights.add_group({own}, {.lr = 1.0 + me()});
  optim::Adam biases({b.model.bias(), a.model.bias()}, {});
  for (Training* training : {&a, &b}) training->model.weight().detach().fill(0);
  for (int step = 0; step < 3; ++step) {
    weights.zero_grad();
    a.backward();
    b.backward();
    sum(own).backward();
    if (step == 1) continue;
    weights.step();
    biases.step();
  }
  EXPECT_THAT(b.model.weight().to_vector<float>(), Each(FloatNear(-2, 1e-6)));
  EXPECT_EQ(own.item(), -2 * (1 + me()));

  REQUIRE_RANKS(2);
  if (me() == 1) set_one_element(b.model.weight().grad());
  EXPECT_THAT(a.refusal([&] { weights.step(); }), HasSubstr("the gradient of 'weight'"));
}

TEST(Drift, AStepOnUnreducedGradientsIsRefused) {
  Training training;
  const auto before = training.model.weight().to_vector<float>();
  {
    const auto local = training.ddp.no_sync();
    training.backward();
  }
  EXPECT_THAT(thrown_by<StateError>([&] { training.optimizer.step(); }), HasSubstr("no_sync"));
  EXPECT_EQ(training.model.weight().to_vector<float>(), before);
}

TEST(Drift, AShardedStepComparesOptions) {
  REQUIRE_RANKS(2);
  Training training;
  ShardedOptimizer optimizer(training.ddp, optim::AdamOptions{.beta1 = me() == 1 ? 0.8 : 0.9});
  training.backward();
  EXPECT_THAT(training.refusal([&] { optimizer.step(); }), HasSubstr("options"));
}

struct Bounds {
  double low = 0;
  double high = 1;
};

struct WideOptimizer;

struct WideOptions {
  using Optimizer = WideOptimizer;

  double lr = 1;
  double a = 0, b = 0, c = 0, d = 0, e = 0, f = 0, g = 0, h = 0, i = 0, j = 0, k = 0, l = 0;
  Bounds bounds{};
  std::string mode{};
  std::optional<double> limit{};
  std::vector<std::pair<int, double>> milestones{};
  std::function<void()> callback{};

  void validate() const {}
};

struct WideOptimizer : optim::BasicOptimizer<WideOptions> {
  WideOptimizer(const std::vector<Tensor>& parameters, const WideOptions& options)
      : BasicOptimizer("Wide", parameters, options) {}

  void update(const WideOptions& options, const Update& /*update*/) override {
    if (options.callback) options.callback();
  }
};

TEST(Drift, OptionsOfAnyNumberAndShapeAreCompared) {
  REQUIRE_RANKS(2);
  Training training;
  training.backward();
  WideOptimizer(training.model.parameters(), {.callback = [] {}}).step();
  for (const WideOptions& odd :
       {WideOptions{.l = 1}, WideOptions{.bounds = {0, 2}}, WideOptions{.mode = "fast"},
        WideOptions{.limit = 0}, WideOptions{.milestones = {{1, 0.5}}}}) {
    WideOptimizer optimizer(training.model.parameters(), me() == 1 ? odd : WideOptions{});
    EXPECT_THAT(training.refusal([&] { optimizer.step(); }), HasSubstr("an option of"));
  }
}

TEST(Sharding, AUsersUpdateMayUseTheGroupOrThrow) {
  Training training;
  std::vector<Future<void>> sent;
  bool throws = false;
  const int token = me();
  const auto callback = [&] {
    if (throws) throw std::domain_error("no update");
    sent.push_back(send_async(world(), token, me()));
  };
  ShardedOptimizer optimizer(training.ddp, WideOptions{.callback = callback});
  training.backward();
  optimizer.step();
  ASSERT_FALSE(sent.empty());
  for (const Future<void>& future : sent) {
    int received = -1;
    recv(world(), received, me());
    future.wait();
    EXPECT_EQ(received, me());
  }
  throws = true;
  training.backward();
  EXPECT_THAT(thrown_by<std::exception>([&] { optimizer.step(); }), HasSubstr("no update"));
}

TEST(Drift, WithoutTheCheckStepsAreLocal) {
  Training training({.check_drift = false});
  training.model.weight().detach().fill(0);
  training.optimizer.set_options(0, {.lr = 1});
  training.backward();
  for (int step = 0; step < me(); ++step) training.optimizer.step();
  training.backward();
  EXPECT_THAT(training.model.weight().to_vector<float>(), Each(FloatNear(-me(), 1e-5)));
}

}  // namespace
}  // namespace cohort::test
