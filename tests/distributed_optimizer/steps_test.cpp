// Every rank trains parameters of its own, spread over all ranks, beside a local optimizer.

#include <limits>

#include <cohort/nn/embedding.hpp>

#include "distributed_optimizer/trainers.hpp"

namespace cohort::test {
namespace {

class SignDescent;

struct SignOptions {
  using Optimizer = SignDescent;
  double lr = 0.1;
  std::string note = "options need not be numbers";
  void validate() const {}
};

class SignDescent final : public optim::BasicOptimizer<SignOptions> {
 public:
  SignDescent(const std::vector<Tensor>& parameters, const SignOptions& options)
      : BasicOptimizer("SignDescent", parameters, options) {}

 private:
  void update(const SignOptions& options, const Update& update) override {
    const Tensor parameter = Tensor::wrap(update.parameter);
    const Tensor gradient = Tensor::from(update.gradient.values);
    parameter.copy_from(parameter - options.lr * gradient / abs(gradient));
  }
};

template <class Options>
void expect_like_local(Trainers& trainers, const Options& options) {
  SCOPED_TRACE(serial::type_name<Options>());
  typename Options::Optimizer local(local_parameters(), options);
  DistributedOptimizer optimizer(trainers.agent, trainers.spread(local_parameters(), trainers.rank),
                                 options);
  for (int step = 0; step < 3; ++step) {
    trainers.step(optimizer);
    step_locally(local);
  }
  expect_near(fetch(optimizer.parameters()), local.parameters());
  expect_same_state(optimizer.state_dict(), local.state_dict());
}

TEST(Steps, EveryAlgorithmGivesTheLocalResultToTheBit) {
  register_optimizer<SignOptions>();
  Trainers trainers;
  expect_like_local(trainers, optim::SgdOptions{.lr = 0.1, .momentum = 0.9, .nesterov = true});
  expect_like_local(trainers, optim::AdamOptions{.lr = 0.1, .amsgrad = true});
  expect_like_local(trainers, optim::AdamWOptions{.lr = 0.1, .weight_decay = 0.5});
  expect_like_local(trainers, optim::AdagradOptions{.initial_accumulator_value = 2});
  expect_like_local(trainers, SignOptions{.lr = 0.25});
  trainers.expect_live_values(0);
}

TEST(Steps, FollowRatesSchedulesAndGroupsAddedLater) {
  Trainers trainers;
  const std::vector<Tensor> values = local_parameters();
  const Parameters remote = trainers.spread(values, trainers.rank);
  const optim::AdamOptions first{.lr = 0.1};
  const optim::AdamOptions second{.lr = 0.3, .beta1 = 0.5};
  optim::Adam local({values[0], values[1]}, first);
  DistributedOptimizer optimizer(trainers.agent, {remote[0], remote[1]}, first);
  optim::LrScheduler local_scheduler(local, optim::exponential_lr(0.7));
  optim::LrScheduler scheduler(optimizer, optim::exponential_lr(0.7));
  const auto step_both = [&] {
    trainers.step(optimizer);
    step_locally(local);
    scheduler.step();
    local_scheduler.step();
  };

  step_both();
  EXPECT_EQ(optimizer.add_group({remote[2], remote[3], remote[4]}, second), 1);
  local.add_group({values[2], values[3], values[4]}, second);
  step_both();
  optimizer.set_lr(1, 0.05);
  local.set_lr(1, 0.05);
  step_both();
  optimizer.set_lr(0.5);
  local.set_lr(0.5);
  step_both();

  EXPECT_EQ(optimizer.lr(1), local.lr(1));
  EXPECT_EQ(optimizer.parameters(), remote);
  expect_near(fetch(remote), values);
  expect_same_state(optimizer.state_dict(), local.state_dict());
}

TEST(Steps, UseTheGivenContextAndSkipParametersWithoutAGradient) {
  Trainers trainers;
  const Parameters remote = trainers.spread({Tensor::ones({1}), Tensor::ones({1})}, trainers.next);
  DistributedOptimizer optimizer(trainers.agent, remote,
                                 optim::SgdOptions{.lr = 1, .weight_decay = 1});
  const AutogradContext outer(trainers.agent);
  outer.backward(sum(3 * remote[0].to_here()));
  const AutogradContext inner(trainers.agent);
  inner.backward(sum(5 * remote[1].to_here()));

  optimizer.step(outer);
  EXPECT_EQ(remote[0].to_here().item(), -3);
  EXPECT_EQ(remote[1].to_here().item(), 1);
}

TEST(Clipping, UsesOneNormOverAllOwners) {
  Trainers trainers;
  for (const double p : {2.0, 1.0, 3.5, std::numeric_limits<double>::infinity()}) {
    for (const double max_norm : {0.5, 1e9}) {
      optim::Sgd local(local_parameters(), {.lr = 1});
      loss_of(local.parameters()).backward();
      const double expected = optim::clip_grad_norm(local.parameters(), max_norm, {.norm_type = p});
      DistributedOptimizer optimizer(
          trainers.agent, trainers.spread(local.parameters(), trainers.rank), local.options());
      local.step();
      {
        const AutogradContext context(trainers.agent);
        context.backward(loss_of(fetch(optimizer.parameters())));
        EXPECT_NEAR(optimizer.clip_grad_norm(context, max_norm, {.norm_type = p}) / expected, 1,
                    1e-12);
        optimizer.step(context);
      }
      expect_near(fetch(optimizer.parameters()), local.parameters(), 1e-6);
    }
  }
}

TEST(Clipping, ScalesOnceWhatTwoParametersGotAsOneGradient) {
  constexpr rpc::Function<Tensor(Parameters)> add{"add"};
  Trainers trainers([&](rpc::Agent& agent) {
    agent.define(add, [](const Parameters& terms) {
      return terms[0].local_value() + terms[1].local_value();
    });
  });
  const Parameters terms{trainers.spread({Tensor::zeros({2})}, trainers.next)[0],
                         trainers.spread({Tensor::zeros({2})}, trainers.next)[0]};
  DistributedOptimizer optimizer(trainers.agent, terms, optim::SgdOptions{.lr = 1});
  const AutogradContext context(trainers.agent);
  context.backward(sum(trainers.agent.call(trainers.next, add, terms)));
  EXPECT_DOUBLE_EQ(optimizer.clip_grad_norm(context, 1), 2);
  optimizer.step(context);
  expect_near(fetch(terms), {Tensor::full({2}, -0.5), Tensor::full({2}, -0.5)}, 1e-6);
}

TEST(State, ResumesToTheBitUnderAnotherPlacementOrLocally) {
  Trainers trainers;
  const optim::AdamOptions options{.lr = 0.1};
  DistributedOptimizer original(trainers.agent, trainers.spread(local_parameters(), 0), options);
  original.set_lr(0.2);
  original.set_lr_factor(0.5);
  trainers.step(original);
  const NamedTensors saved = original.state_dict();
  const std::vector<Tensor> weights = fetch(original.parameters());
  trainers.step(original);  // What was saved is a copy.

  DistributedOptimizer resumed(trainers.agent, trainers.spread(weights, 1), options);
  resumed.load_state_dict(saved);
  trainers.step(resumed);
  expect_near(fetch(resumed.parameters()), fetch(original.parameters()));
  expect_same_state(resumed.state_dict(), original.state_dict());

  for (const Tensor& weight : weights) weight.set_requires_grad();
  optim::Adam local(weights, options);
  local.load_state_dict(saved);
  step_locally(local);
  expect_near(weights, fetch(original.parameters()));
}

TEST(SparseGradients, ReachTheUpdateAsRowsAndTheTableIsNeverCopied) {
  constexpr std::int64_t rows = 1 << 20;
  Trainers trainers;
  RemoteModule<> table;
  if (trainers.rank == trainers.last) {
    table = RemoteModule(trainers.agent, nn::Embedding(rows, 2, {.sparse = true}));
  }
  broadcast_object(world(), table, trainers.last);
  std::vector<std::vector<int>> seen;
  Scripted::script([&](const Tensor& /*table*/, const optim::GradientView& gradient) {
    seen.push_back(gradient.rows ? Tensor::from(*gradient.rows).to_vector<int>()
                                 : std::vector<int>());
  });

  const auto pooled_bytes = [] {
    const MemoryStatistics pool = memory_statistics();
    return pool.bytes_in_use + pool.bytes_cached;
  };
  release_cached_memory();
  const std::size_t before = pooled_bytes();
  barrier(world());
  if (trainers.rank == 0) {
    DistributedOptimizer optimizer(trainers.agent, table.parameters(), ScriptedOptions{});
    const AutogradContext context(trainers.agent);
    const Tensor looked_up = table(Tensor::from({9, 4, 9}));
    const Tensor read = optimizer.parameters()[0].to_here(rpc::rows({rows - 1, 4}));
    context.backward(sum(looked_up * looked_up) + sum(read * read));
    optimizer.clip_grad_norm(context, 1e-3);
    optimizer.step(context);
  }
  barrier(world());
  EXPECT_LT(pooled_bytes(), before + rows);
  if (table.is_owner()) {
    EXPECT_EQ(seen, (std::vector<std::vector<int>>{{4, 9, rows - 1}}));
  }
}

TEST(SparseGradients, GiveTheLocalResult) {
  Trainers trainers;
  const nn::Embedding local(50, 3, {.sparse = true});
  const Parameters table = trainers.spread(local.parameters(), trainers.next);
  optim::AdamW local_optimizer(local.parameters(), {.lr = 0.1});
  DistributedOptimizer optimizer(trainers.agent, table, local_optimizer.options());
  for (const Tensor& indices : {Tensor::from({7, 3, 7}), Tensor::from({3, 49})}) {
    const AutogradContext context(trainers.agent);
    context.backward(sum(pow(table[0].to_here(rpc::rows(indices)), 2)));
    optimizer.step(context);
  }
  for (const Tensor& indices : {Tensor::from({7, 3, 7}), Tensor::from({3, 49})}) {
    local_optimizer.zero_grad();
    sum(pow(local(indices), 2)).backward();
    local_optimizer.step();
  }
  expect_near(fetch(table), local.parameters());
}

}  // namespace
}  // namespace cohort::test
