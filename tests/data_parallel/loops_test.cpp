// Loops that work on one process, and so must work on several.

#include <cohort/cohort.hpp>

#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

using testing::Each;
using testing::FloatNear;

int me() { return world().rank(); }
bool is_last() { return me() == world().size() - 1; }
float mean_rank() { return static_cast<float>(world().size() - 1) / 2; }

/// Gives each weight the gradient `value`.
Tensor loss(const DistributedDataParallel& ddp, double value) {
  return sum(ddp(Tensor::full({1, ddp.module().parameters()[0].size(1)}, value)));
}

void expect_all(const Tensor& tensor, float value) {
  EXPECT_THAT(tensor.to_vector<float>(), Each(FloatNear(value, 1e-5)));
}

TEST(Loops, AGradientThatIsKeptSurvivesTheNextPass) {
  const nn::Linear model(3, 2);
  const DistributedDataParallel ddp(world(), model);
  optim::Sgd optimizer(model.parameters(), {});
  loss(ddp, me()).backward();
  const Tensor first = model.weight().grad();
  optimizer.zero_grad();
  loss(ddp, 7).backward();
  const Tensor row = slice(model.weight().grad(), 0, 0, 1);
  optimizer.zero_grad();
  loss(ddp, 9).backward();
  expect_all(first, mean_rank());
  expect_all(row, 7);
  expect_all(model.weight().grad(), 9);
}

TEST(Loops, AGradientMayBeReplacedBeforeAShardedClip) {
  const nn::Linear model(40, 40, {.bias = false});
  model.weight().detach().fill(0);
  const DistributedDataParallel ddp(world(), model);
  ShardedOptimizer optimizer(ddp, optim::SgdOptions{.lr = 1});
  loss(ddp, me()).backward();
  optimizer.gather_gradients();
  set_gradient(model.weight(), {Tensor::ones({40, 40})});
  optimizer.clip_grad_norm(20);
  optimizer.step();
  expect_all(model.weight(), -0.5);
}

TEST(Loops, ARetainedGraphIsReducedEachTime) {
  const nn::Linear model(3, 2);
  const DistributedDataParallel ddp(world(), model);
  const Tensor value = loss(ddp, me());
  value.backward({.retain_graph = true});
  value.backward();
  expect_all(model.weight().grad(), 2 * mean_rank());
}

TEST(Loops, RanksMayUseTwoModelsInDifferentOrders) {
  const nn::Linear a(3, 2);
  const nn::Linear b(4, 2);
  const DistributedDataParallel first(world(), a);
  const DistributedDataParallel second(world(), b);
  const bool odd = me() % 2 == 1;
  const Tensor earlier = loss(odd ? first : second, me());
  (earlier + loss(odd ? second : first, me())).backward();
  expect_all(a.weight().grad(), mean_rank());
  expect_all(b.weight().grad(), mean_rank());
}

TEST(Loops, JoinHandsOnGradientsThatWereZeroedInPlaceOrClearedInPart) {
  const nn::Linear model(3, 2);
  const DistributedDataParallel ddp(world(), model);
  optim::Sgd optimizer(model.parameters(), {.lr = 0});
  for (const bool in_place : {true, false}) {
    optimizer.zero_grad();
    if (is_last()) {
      loss(ddp, 3).backward();
      in_place ? void(model.weight().grad().fill(0)) : set_gradient(model.weight(), {});
    }
    ddp.join(optimizer);
    loss(ddp, 1).backward();
    expect_all(model.weight().grad(), 1);
    expect_all(model.bias().grad(), 2);
  }
}

TEST(Loops, JoinHandsOnSparseGradients) {
  const nn::Embedding model(5, 2, {.sparse = true});
  const DistributedDataParallel ddp(world(), model);
  optim::Sgd optimizer(model.parameters(), {.lr = 0});
  if (is_last()) {
    sum(ddp(Tensor::from(std::vector{0, 1, 2, 3, 4}))).backward();
    gradient_of(model.weight()).values.fill(4);
  }
  ddp.join(optimizer);
  expect_all(model.weight().grad(), 4);
}

TEST(Loops, JoinedRanksStepTheirSlicesOnWhatTheOthersHaveEdited) {
  const CommunicationHook sum_hook = [](const GradientBucket& bucket) {
    return all_reduce_async(bucket.group, bucket.values);
  };
  for (const CommunicationHook& hook : {CommunicationHook(), sum_hook}) {
    const nn::Linear model(40, 40, {.bias = false});
    model.weight().detach().fill(0);
    const DistributedDataParallel ddp(world(), model, {.hook = hook});
    ShardedOptimizer optimizer(ddp, optim::SgdOptions{.lr = 1});
    for (int step = 0; step < 3 && is_last(); ++step) {
      optimizer.zero_grad();
      loss(ddp, 1).backward();
      optimizer.gather_gradients();
      optim::clip_grad_norm(model.parameters(), 20);
      optimizer.step();
      if (step == 0) model.weight().detach().fill(5);
    }
    ddp.join(optimizer);
    expect_all(model.weight(), 4);
  }
}

TEST(Loops, GatheringNeverWaitsForAJoinedRank) {
  REQUIRE_RANKS(2);
  const nn::Linear model(40, 40);
  const DistributedDataParallel ddp(world(), model);
  ShardedOptimizer optimizer(ddp, optim::SgdOptions{});
  loss(ddp, 1).backward();
  if (is_last()) {
    optimizer.zero_grad();
    optimizer.gather_gradients();
  }
  ddp.join(optimizer);

  optimizer.zero_grad();
  loss(ddp, 1).backward();
  thrown_by<MismatchError>([&] {
    if (is_last()) return optimizer.gather_gradients();
    optimizer.zero_grad();
    ddp.join(optimizer);
  });
}

TEST(Loops, ARankWhoseBackwardThrowsLeavesNobodyWaiting) {
  REQUIRE_RANKS(2);
  const auto faulty = [](const Tensor& x) {
    return autograd::on_backward(x, [] {
      if (is_last()) throw std::domain_error("bad derivative");
    });
  };
  const nn::Sequential model(nn::Linear(8, 8), faulty, nn::Linear(8, 8));
  const DistributedDataParallel ddp(world(), model, {.bucket_bytes = 256});
  thrown_by<std::exception>([&] { loss(ddp, 1).backward(); });
  MPI_Barrier(world().mpi_comm());  // Does not drive Cohort's operations.
}

TEST(Loops, ParametersMayBeUnfrozenJustBeforeSharding) {
  const nn::Linear model(40, 40);
  model.weight().detach().fill(0);
  model.weight().set_requires_grad(false);
  const DistributedDataParallel ddp(world(), model);
  model.weight().set_requires_grad();
  ShardedOptimizer optimizer(ddp, optim::SgdOptions{.lr = 1});
  loss(ddp, me()).backward();
  optimizer.step();
  expect_all(model.weight(), -mean_rank());
}

}  // namespace
}  // namespace cohort::test
