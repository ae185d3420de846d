// Loops that work on one process, and so must work on several.

#include <cohort/cohort.hpp>

#include "support/mpi_test.hpp"
#include "support/placement.hpp"

namespace cohort::test {
namespace {

using testing::Each;
using testing::FloatNear;

bool is_last() { return me() == world().size() - 1; }

/// Gives each weight the gradient `value`.
Tensor loss(const DistributedDataParallel& ddp, double value) {
  return sum(ddp(placed(Tensor::full({1, ddp.module().parameters()[0].size(1)}, value))));
}

void expect_all(const Tensor& tensor, float value) {
  EXPECT_THAT(tensor.to_vector<float>(), Each(FloatNear(value, 1e-5)));
}

TEST(Loops, AGradientThatIsKeptSurvivesTheNextPass) {
  const nn::Linear model(3, 2);
  const DistributedDataParallel ddp(world(), placed(model));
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

TEST(Loops, AShardedOptimizerShowsItsRatesAndWholeParameters) {
  const nn::Linear model(40, 40);
  const DistributedDataParallel ddp(world(), placed(model));
  ShardedOptimizer optimizer(ddp, {model.bias()}, optim::SgdOptions{.lr = 1});
  optimizer.add_group({model.weight()}, optim::SgdOptions{.lr = 4});
  optimizer.set_lr_factor(0.5);
  EXPECT_EQ(optimizer.group_count(), 2U);
  EXPECT_EQ(optimizer.base_lr(1), 4);
  EXPECT_EQ(optimizer.lr(1), 2);
  ASSERT_EQ(optimizer.parameters().size(), 2U);
  EXPECT_TRUE(optimizer.parameters()[0].is(model.bias()));
  EXPECT_TRUE(optimizer.parameters()[1].is(model.weight()));
}

TEST(Loops, AGradientMayBeReplacedBeforeAShardedClip) {
  const nn::Linear model(40, 40, {.bias = false});
  model.weight().detach().fill(0);
  const DistributedDataParallel ddp(world(), placed(model));
  ShardedOptimizer optimizer(ddp, optim::SgdOptions{.lr = 1});
  loss(ddp, me()).backward();
  optimizer.gather_gradients();
  set_gradient(model.weight(), {placed(Tensor::ones({40, 40}))});
  optimizer.clip_grad_norm(20);
  optimizer.step();
  expect_all(model.weight(), -0.5);
}

TEST(Loops, ARetainedGraphIsReducedEachTime) {
  const nn::Linear model(3, 2);
  const DistributedDataParallel ddp(world(), placed(model));
  const Tensor value = loss(ddp, me());
  value.backward({.retain_graph = true});
  value.backward();
  expect_all(model.weight().grad(), 2 * mean_rank());
}

/// `value`, whose backward runs a whole pass of its own, as recomputing a layer does.
Tensor nesting(const Tensor& value, const Tensor& inner_loss) {
  return autograd::on_backward(value, [inner_loss] { inner_loss.backward(); });
}

TEST(Loops, NestedPassesMayReachTheSameParameters) {
  const int ranks = world().size();
  for (int variant = 0; variant < 4; ++variant) {
    SCOPED_TRACE(variant);
    const int first_active = variant < 2 ? 0 : ranks / 2;
    const nn::Linear model(40, 40, {.bias = false});
    model.weight().detach().fill(0);
    const DistributedDataParallel ddp(world(), placed(model));
    const auto train = [&](auto optimizer) {
      for (int pass = 0; pass < 2 && me() >= first_active; ++pass) {
        std::optional<DistributedDataParallel::NoSync> local;
        if (pass == 0) local.emplace(ddp.no_sync());
        ddp.set_sample_count(pass == 0 ? 1 : 3);
        Tensor total = loss(ddp, 1);
        for (int k = 0; k < 2 && is_last(); ++k) total = nesting(total, loss(ddp, pass + 1));
        ddp.track(total).backward();
        if (pass == 1) optimizer.step();
      }
      ddp.join(optimizer);
    };
    if (variant % 2 == 0) {
      train(optim::Sgd(model.parameters(), {.lr = 1}));
    } else {
      train(ShardedOptimizer(ddp, optim::SgdOptions{.lr = 1}));
    }
    expect_all(model.weight(), -1 - 3.5F / static_cast<float>(ranks - first_active));
  }
}

TEST(Loops, NestedPassesMayReachTheSameSparseTable) {
  const nn::Embedding model(2, 2, {.sparse = true});
  const DistributedDataParallel ddp(world(), placed(model));
  const auto row = [&](int index) { return sum(ddp(placed(Tensor::from(std::vector{index})))); };
  ddp.track(nesting(row(0), row(1))).backward();
  expect_all(model.weight().grad(), 1);
}

TEST(Loops, RanksMayUseTwoModelsInDifferentOrders) {
  const nn::Linear a(3, 2);
  const nn::Linear b(4, 2);
  const DistributedDataParallel first(world(), placed(a));
  const DistributedDataParallel second(world(), placed(b));
  const bool odd = me() % 2 == 1;
  const Tensor earlier = loss(odd ? first : second, me());
  (earlier + loss(odd ? second : first, me())).backward();
  expect_all(a.weight().grad(), mean_rank());
  expect_all(b.weight().grad(), mean_rank());
}

/// A GAN's loop: the critic steps alone, then the generator steps through the critic.
struct Gan {
  template <class Generate, class Judge, class Optimizer>
  void step(const Tensor& noise, const Generate& generate, const Judge& judge,
            Optimizer& generator_optimizer, Optimizer& critic_optimizer) const {
    critic_optimizer.zero_grad();
    mean(pow(judge(generate(noise).detach()), 2)).backward();
    critic_optimizer.step();
    generator_optimizer.zero_grad();
    mean(pow(judge(generate(noise)) - 1, 2)).backward();
    generator_optimizer.step();
  }

  nn::Linear generator{3, 4, {.dtype = DType::float64}};
  nn::Linear critic{4, 1, {.dtype = DType::float64}};
};

TEST(Loops, JoinServesEveryModelOnTheGroup) {
  constexpr optim::AdamOptions adam{.lr = 0.01};
  const int ranks = world().size();
  for (int variant = 0; variant < 4; ++variant) {
    SCOPED_TRACE(variant);
    manual_seed(5);
    const Gan alone;
    const Tensor noise = Tensor::randn({ranks, 3}, DType::float64);
    manual_seed(5);
    const Gan gan;
    const DistributedDataParallel generator(world(), placed(gan.generator));
    const DistributedDataParallel critic(world(), placed(gan.critic));
    const auto train = [&](auto first, auto second) {
      for (int epoch = 0; epoch < 2; ++epoch) {
        for (int step = 0; step <= me(); ++step)
          gan.step(placed(slice(noise, 0, me(), me() + 1)), generator, critic, first, second);
        if (variant % 2 == 0) {
          generator.join(first, second);
        } else {
          critic.join(second);
          generator.join(first);
        }
      }
    };
    if (variant < 2) {
      train(optim::Adam(gan.generator.parameters(), adam),
            optim::Adam(gan.critic.parameters(), adam));
    } else {
      train(ShardedOptimizer(generator, adam), ShardedOptimizer(critic, adam));
    }

    optim::Adam first(alone.generator.parameters(), adam);
    optim::Adam second(alone.critic.parameters(), adam);
    for (int step = 0; step < 2 * ranks; ++step)
      alone.step(slice(noise, 0, step % ranks, ranks), alone.generator, alone.critic, first,
                 second);
    const auto near = [](const nn::Linear& model) {
      return testing::Pointwise(testing::DoubleNear(1e-9), model.weight().to_vector<double>());
    };
    EXPECT_THAT(gan.generator.weight().to_vector<double>(), near(alone.generator));
    EXPECT_THAT(gan.critic.weight().to_vector<double>(), near(alone.critic));
  }
}

TEST(Loops, APassThatReachesOtherModelsOnOneRankIsAnError) {
  REQUIRE_RANKS(2);
  const DistributedDataParallel first(world(), placed(nn::Linear(3, 2)));
  const DistributedDataParallel second(world(), placed(nn::Linear(3, 2)));
  EXPECT_THAT(thrown_by<MismatchError>([&] {
                (is_last() ? loss(first, 1) : loss(first, 1) + loss(second, 1)).backward();
              }),
              testing::HasSubstr("on another model"));
}

TEST(Loops, ACollectiveThatAJoinedRankMissesIsAnError) {
  REQUIRE_RANKS(2);
  const nn::Linear model(3, 2);
  const DistributedDataParallel ddp(world(), placed(model));
  optim::Sgd optimizer(model.parameters(), {});
  EXPECT_THAT(thrown_by<MismatchError>([&] { is_last() ? barrier(world()) : ddp.join(optimizer); }),
              testing::HasSubstr("is in join"));
  ddp.join(optimizer);
}

TEST(Loops, RanksMayCallTheNormsOfTwoModelsInDifferentOrders) {
  const SyncBatchNorm a(2);
  const SyncBatchNorm b(3);
  const DistributedDataParallel first(world(), placed(a));
  const DistributedDataParallel second(world(), placed(b));
  const auto through = [](const DistributedDataParallel& ddp) {
    return sum(
        ddp(placed(Tensor::randn({2, ddp.module().parameters()[0].size(0)}).set_requires_grad())));
  };
  const bool odd = me() % 2 == 1;
  const Tensor earlier = through(odd ? first : second);
  (earlier + through(odd ? second : first)).backward();
  expect_all(a.parameter("bias").grad(), 2);
  expect_all(b.parameter("bias").grad(), 2);
}

TEST(Loops, ZeroingInPlaceAbandonsThePassesThatHaveAccumulated) {
  for (const bool zeroes : {true, false}) {
    const nn::Linear model(3, 2);
    const DistributedDataParallel ddp(world(), placed(model));
    ddp.set_sample_count(1);
    {
      const auto local = ddp.no_sync();
      loss(ddp, 100).backward();
    }
    for (const Tensor& parameter : model.parameters()) parameter.grad().fill(zeroes ? 0 : 2);
    loss(ddp, 6).backward();
    expect_all(model.weight().grad(), zeroes ? 6 : 4);
  }
}

TEST(Loops, JoinHandsOnGradientsThatWereZeroedInPlaceOrClearedInPart) {
  const nn::Linear model(3, 2);
  const DistributedDataParallel ddp(world(), placed(model));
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
  const DistributedDataParallel ddp(world(), placed(model));
  optim::Sgd optimizer(model.parameters(), {.lr = 0});
  if (is_last()) {
    sum(ddp(placed(Tensor::from(std::vector{0, 1, 2, 3, 4})))).backward();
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
    const DistributedDataParallel ddp(world(), placed(model), {.hook = hook});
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
  const DistributedDataParallel ddp(world(), placed(model));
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
  const DistributedDataParallel ddp(world(), placed(model), {.bucket_bytes = 256});
  thrown_by<std::exception>([&] { loss(ddp, 1).backward(); });
  MPI_Barrier(world().mpi_comm());  // Does not drive Cohort's operations.
}

TEST(Loops, ParametersMayBeUnfrozenJustBeforeSharding) {
  const nn::Linear model(40, 40);
  model.weight().detach().fill(0);
  model.weight().set_requires_grad(false);
  const DistributedDataParallel ddp(world(), placed(model));
  model.weight().set_requires_grad();
  ShardedOptimizer optimizer(ddp, optim::SgdOptions{.lr = 1});
  loss(ddp, me()).backward();
  optimizer.step();
  expect_all(model.weight(), -mean_rank());
}

}  // namespace
}  // namespace cohort::test
