// Saves that would cost a run the checkpoints that it could go back to.

#include <cohort/data_parallel/sharded_optimizer.hpp>
#include <cohort/model_parallel/model_parallel.hpp>
#include <cohort/nn/nn.hpp>
#include <cohort/optim/optim.hpp>

#include "checkpoint/function_entry.hpp"
#include "checkpoint/scratch.hpp"

namespace cohort::test {
namespace {

using Divergence = WithDirectory;

TEST_F(Divergence, WeightsThatAreNotFiniteReplaceAndPruneNothing) {
  const nn::BatchNorm1d model(2);
  const Tensor leaf = Tensor::ones({2}).set_requires_grad();
  std::vector<double> line{1, 1};
  const Tensor wrapped = Tensor::wrap(as_view(line));
  optim::Sgd optimizer({wrapped}, {.lr = 0});
  optimizer.step({Gradient{Tensor::zeros({2}, DType::float64)}});
  Checkpointer checkpoints(world(), directory, {.keep_last = 1});
  checkpoints.add("model", model);
  checkpoints.add_array("leaf", leaf);
  checkpoints.add_array("line", line);
  checkpoints.add("optimizer", optimizer);
  checkpoints.save("good");

  for (const Tensor& weights :
       {model.parameter("weight"), model.buffer("running_var"), leaf, wrapped}) {
    for (const char* tag : {"good", "next"}) {
      weights.fill(NAN);
      EXPECT_REFUSED(StateError, checkpoints.save(tag), "holds NaN, so the run has diverged");
      weights.fill(me() == last_rank() ? -INFINITY : 1);
      EXPECT_REFUSED(Error, checkpoints.save(tag), "holds an infinity");
    }
    EXPECT_EQ(checkpoints.load_latest().value().tag, "good");
    EXPECT_EQ(values_of(weights), (Values{1, 1}));
  }

  leaf.fill(NAN);
  checkpoints.save("wreck", {.allow_divergence = true});
  EXPECT_TRUE(std::isnan(values_of(CheckpointReader(directory / "wreck").array("leaf"))[0]));
}

TEST_F(Divergence, WeightsInAnEntryOfOnesOwnAreChecked) {
  const Tensor weights = Tensor::full({2}, NAN);
  Checkpointer checkpoints(world(), directory);
  checkpoints.add(
      "own", detail::checkpoint::make_entry([&](StateWriter& out) { out.put("w", weights); }, {}));
  checkpoints.save("a");
  weights.set_requires_grad();
  EXPECT_REFUSED(StateError, checkpoints.save("a"), "'w' holds NaN");
  EXPECT_REFUSED(StateError, checkpoints.save("a"), "the save option allow_divergence");
}

TEST_F(Divergence, RemoteWeightsAreChecked) {
  constexpr rpc::Function<Tensor(bool)> make{"make"};
  rpc::Agent agent(world());
  agent.define(make,
               [](bool trained) { return Tensor::full({2}, NAN).set_requires_grad(trained); });
  agent.start();
  for (const bool trained : {false, true}) {
    const std::vector<rpc::RRef<Tensor>> tensors{agent.remote(0, make, trained)};
    Checkpointer checkpoints(world(), directory);
    checkpoints.add("remote", tensors);
    if (trained) EXPECT_REFUSED(StateError, checkpoints.save("a"), "'values.0' holds NaN");
    checkpoints.save("a", {.allow_divergence = trained});
  }
  agent.shutdown();
}

TEST_F(Divergence, OtherArraysMayHoldAnything) {
  const nn::Module model;
  const Tensor mask = model.register_parameter("mask", Tensor::full({2}, -INFINITY));
  mask.set_requires_grad(false);
  model.register_buffer("climate", Tensor::full({2}, NAN));
  double best = INFINITY;
  std::vector<float> ocean{1, NAN};
  Checkpointer checkpoints(world(), directory);
  checkpoints.add("model", model);
  checkpoints.add_array("best", best);
  checkpoints.add_array("ocean", ocean);
  checkpoints.save("a");
  mask.fill(NAN);
  EXPECT_REFUSED(StateError, checkpoints.save("a"), "'mask' holds NaN");
}

TEST_F(Divergence, OptimizerStateThatIsNotFiniteIsRefused) {
  const auto expect_refusal = [&](const DistributedDataParallel& ddp, auto optimizer) {
    // The square of the gradient overflows, which leaves the weights finite and stuck.
    sum(ddp(Tensor::full({1, 40}, 1e30))).backward();
    optimizer.step();
    Checkpointer checkpoints(world(), directory);
    checkpoints.add("model", ddp);
    checkpoints.add("optimizer", optimizer);
    EXPECT_REFUSED(Error, checkpoints.save("a"), "'state.0.exp_avg_sq' holds an infinity");
  };
  const DistributedDataParallel plain(world(), nn::Linear(40, 1));
  expect_refusal(plain, optim::Adam(plain.module().parameters()));
  const DistributedDataParallel sharded(world(), nn::Linear(40, 1));
  expect_refusal(sharded, ShardedOptimizer(sharded, optim::AdamOptions{}));
}

TEST_F(Divergence, ReplicasThatHaveDriftedApartAreRefused) {
  REQUIRE_RANKS(2);
  for (const bool check_drift : {true, false}) {
    const nn::Linear model(2, 1);
    model.bias().set_requires_grad(false);
    const DistributedDataParallel ddp(world(), model, {.check_drift = check_drift});
    const auto save = [&](const auto& state, StateScope scope, const SaveOptions& options = {}) {
      Checkpointer checkpoints(world(), directory);
      checkpoints.add("model", state, scope);
      checkpoints.save("a", options);
    };
    for (const Tensor& parameter : model.parameters()) {
      parameter.fill(me() == last_rank() ? 1 : 0);
      if (check_drift) {
        const std::string ranks = "differs between ranks 0 and " + std::to_string(last_rank());
        EXPECT_REFUSED(MismatchError, save(ddp, StateScope::replicated), ranks);
        EXPECT_REFUSED(MismatchError, save(model, StateScope::replicated), ranks);
      }
      save(ddp, StateScope::replicated, {.allow_divergence = check_drift});
      save(ddp, StateScope::per_rank);
      parameter.fill(0);
    }
  }
}

TEST_F(Divergence, AnotherJobsSavesAreNotPruned) {
  Checkpointer first(world(), directory, {.keep_last = 1});
  first.save("first-1");
  Checkpointer(world(), directory).save("other");
  const std::string warnings = warnings_of([&] { first.save("first-2"); });
  if (me() == 0) EXPECT_THAT(warnings, testing::HasSubstr("other', which is therefore not pruned"));
  EXPECT_EQ(names_in(directory), (std::set<std::string>{".cohort-lock", "first-2", "other"}));
}

}  // namespace
}  // namespace cohort::test
