// What the random schedules cannot show: errors, hooks, statistics and changes to the model.

#include <thread>

#include <cohort/cohort.hpp>

#include "support/mpi_test.hpp"
#include "support/placement.hpp"

namespace cohort::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::FloatNear;
using testing::HasSubstr;

/// Gives each weight the gradient `value`.
void backward(const DistributedDataParallel& ddp, double value) {
  sum(ddp(placed(Tensor::full({1, ddp.module().parameters()[0].size(1)}, value)))).backward();
}

TEST(Growth, ParametersThatAreUnfrozenLaterAreReduced) {
  const nn::Linear model(3, 2);
  model.weight().set_requires_grad(false);
  const DistributedDataParallel ddp(world(), placed(model));
  backward(ddp, me());
  EXPECT_FALSE(model.weight().grad().defined());
  model.weight().set_requires_grad();
  backward(ddp, me());
  EXPECT_THAT(model.weight().grad().to_vector<float>(), Each(FloatNear(mean_rank(), 1e-6)));
  EXPECT_THAT(model.bias().grad().to_vector<float>(), Each(FloatNear(2, 1e-6)));
}

/// Gradual unfreezing: the weight joins in at the second of three steps, or amid its passes.
template <class Optimizer>
void unfreeze_midway(const DistributedDataParallel& ddp, Optimizer& optimizer, int steps,
                     int passes_before) {
  const Tensor weight = ddp.module().parameter("weight");
  ddp.set_sample_count(1);
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    for (int pass = 0; pass < 2; ++pass) {
      if (step == 1 && pass == passes_before) weight.set_requires_grad();
      std::optional<DistributedDataParallel::NoSync> local;
      if (pass == 0) local.emplace(ddp.no_sync());
      backward(ddp, me() + 1);
    }
    optimizer.step();
  }
  ddp.join(optimizer);
}

TEST(Growth, WorksUnderShardingAmidAccumulationAndWithJoinedRanks) {
  const bool is_last = me() == world().size() - 1;
  for (int variant = 0; variant < 8; ++variant) {
    SCOPED_TRACE(variant);
    const bool sharded = (variant & 1) != 0;
    const bool amid = (variant & 2) != 0;
    const bool uneven = (variant & 4) != 0;
    const nn::Linear model(30, 20);
    for (const Tensor& parameter : model.parameters()) parameter.detach().fill(0);
    model.weight().set_requires_grad(false);
    const DistributedDataParallel ddp(world(), placed(model));
    const auto train = [&](auto optimizer) {
      unfreeze_midway(ddp, optimizer, uneven && !is_last ? 1 : 3, amid ? 1 : 0);
    };
    if (sharded) {
      train(ShardedOptimizer(ddp, optim::SgdOptions{.lr = 1}));
    } else {
      train(optim::Sgd(model.parameters(), {.lr = 1}));
    }
    const float gradient = uneven ? static_cast<float>(world().size()) : mean_rank() + 1;
    EXPECT_THAT(model.weight().to_vector<float>(),
                Each(FloatNear(-gradient * (amid ? 1.5F : 2), 1e-5)));
    EXPECT_THAT(model.bias().to_vector<float>(), Each(FloatNear(-3, 1e-5)));
    EXPECT_TRUE(model.weight().requires_grad());
  }
}

TEST(Growth, AParameterThatAJoinedRankLacksIsAnError) {
  REQUIRE_RANKS(2);
  const nn::Linear model(3, 2);
  const DistributedDataParallel ddp(world(), placed(model));
  optim::Sgd optimizer(model.parameters(), {});
  if (me() == 0) model.register_parameter("extra", placed(Tensor::zeros({2})).set_requires_grad());
  EXPECT_THAT(thrown_by<Error>([&] { me() == 0 ? backward(ddp, 1) : ddp.join(optimizer); }),
              HasSubstr("added after this rank had joined"));
}

TEST(Buffers, AreLookedUpAfresh) {
  const nn::Linear model(1, 1);
  model.register_buffer("scale", Tensor::zeros({2}));
  const DistributedDataParallel ddp(world(), placed(model));
  model.register_buffer("scale", placed(Tensor::full({3}, me() + 7)));
  backward(ddp, 1);
  EXPECT_THAT(model.buffer("scale").to_vector<int>(), Each(7));
}

TEST(Join, LeavesTheGradientsOfTheLastRank) {
  for (const bool cleared : {false, true}) {
    const nn::Linear model(1, 1);
    const DistributedDataParallel ddp(world(), placed(model));
    optim::Sgd optimizer(model.parameters(), {.lr = 0});
    if (me() == world().size() - 1) {
      backward(ddp, 3);
      if (cleared) optimizer.zero_grad();
    }
    ddp.join(optimizer);
    backward(ddp, 1);
    EXPECT_NEAR(model.weight().grad().item(), cleared ? 1 : 4, 1e-6);
  }
}

// A GAN's critic: the generator's pass goes through it under no_sync, and the next step clears
// that.
TEST(Join, PassesThatTheOthersDiscardAreDiscarded) {
  const nn::Linear model(1, 1);
  model.weight().detach().fill(0);
  const DistributedDataParallel ddp(world(), placed(model));
  optim::Sgd optimizer(model.parameters(), {.lr = 1});
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (int step = 0; step <= me(); ++step) {
      optimizer.zero_grad();
      backward(ddp, 1);
      optimizer.step();
      const auto local = ddp.no_sync();
      backward(ddp, 100);
    }
    ddp.join(optimizer);
  }
  EXPECT_NEAR(model.weight().item(), -2 * world().size(), 1e-5);
}

TEST(Join, LeavesTheStateOfARanksOwnParameters) {
  const nn::Linear model(1, 1);
  const DistributedDataParallel ddp(world(), placed(model));
  const Tensor own = placed(Tensor::zeros({me() + 1})).set_requires_grad();
  optim::Sgd optimizer({own, model.weight()}, {.lr = 1, .momentum = 1});
  for (int step = 0; step <= me(); ++step) {
    optimizer.zero_grad();
    backward(ddp, 1);
    sum(own).backward();
    optimizer.step();
  }
  ddp.join(optimizer);
  for (const auto& [name, tensor] : optimizer.state_dict()) {
    if (!name.starts_with("state.")) continue;
    const int steps = name.starts_with("state.0.") ? me() + 1 : world().size();
    EXPECT_THAT(tensor.to_vector<float>(), Each(FloatNear(steps, 1e-5))) << name;
  }
  EXPECT_EQ(optimizer.state_dict().size(), 6U);
}

TEST(Clipping, MustHaveOneFactorOnAllRanks) {
  REQUIRE_RANKS(2);
  const nn::Linear model(5000, 1, {.bias = false});
  const DistributedDataParallel ddp(world(), placed(model));
  const Tensor own = placed(Tensor::zeros({1})).set_requires_grad();
  optim::Sgd optimizer({model.weight(), own}, {.lr = 1});
  std::vector<float> input(5000);  // So few are nonzero that samples of the gradient miss them.
  input[1] = input[2] = 4;
  const auto step = [&](const std::vector<Tensor>& clipped, double max_norm, double norm_type) {
    optimizer.zero_grad();
    (sum(ddp(placed(Tensor::from(input, {1, 5000})))) + sum(own * me())).backward();
    optim::clip_grad_norm(clipped, max_norm, {.norm_type = norm_type});
    optimizer.step();
  };
  const auto before = model.weight().to_vector<float>();
  const auto refused = HasSubstr("the gradient of 'weight' differs");
  EXPECT_THAT(thrown_by<MismatchError>([&] { step({model.weight()}, 1 + me(), 2); }), refused);
  EXPECT_THAT(thrown_by<MismatchError>([&] { step({model.weight()}, 1, 1 + me()); }), refused);
  EXPECT_THAT(thrown_by<MismatchError>([&] { step({model.weight(), own}, 1, 2); }), refused);
  EXPECT_EQ(model.weight().to_vector<float>(), before);

  step({model.weight()}, 100 + me(), 2);
  step({model.weight(), own}, 100, 2);
  step({own}, 1 + me(), 2);
  step({model.weight()}, 1, HUGE_VAL);
  EXPECT_NEAR(model.weight().to_vector<float>()[1], before[1] - 13, 1e-4);
}

TEST(SyncBatchNorm, TakesSingleSamplesAndSequencesAndEvaluatesAlone) {
  REQUIRE_RANKS(2);
  manual_seed(3);
  for (const Shape& shape : {Shape(world().size(), 2), Shape(world().size(), 2, 5)}) {
    const Tensor all = Tensor::randn(shape);
    const SyncBatchNorm norm(2);
    const nn::BatchNorm1d reference(2);
    const DistributedDataParallel ddp(world(), placed(norm));
    const auto mine = [](const Tensor& x) { return slice(x, 0, me(), me() + 1); };
    const auto near = [](const Tensor& x) {
      return testing::Pointwise(FloatNear(1e-3), x.to_vector<float>());
    };
    EXPECT_THAT(ddp(placed(mine(all))).to_vector<float>(), near(mine(reference(all))));
    norm.eval();
    reference.eval();
    if (me() == 0) EXPECT_THAT(ddp(placed(all)).to_vector<float>(), near(reference(all)));
    barrier(world());
  }
}

TEST(Hooks, CompressionRoundsTheMeanAlikeOnAllRanks) {
  const double value = 1 + 1.0 / 3;
  for (const auto& [hook, precision] :
       {std::pair(&float16_compression, 0x1p-10), std::pair(&bfloat16_compression, 0x1p-7)}) {
    const nn::Linear model(1001, 7);
    const DistributedDataParallel ddp(world(), placed(model), {.hook = hook});
    backward(ddp, value * (me() + 1));
    std::vector<double> gradient = model.weight().grad().to_vector<double>();
    const double exact = value * (mean_rank() + 1);
    EXPECT_THAT(gradient, Each(testing::DoubleNear(exact, exact * precision)));
    EXPECT_EQ(gradient[0], Float16(static_cast<float>(gradient[0])));
    broadcast(world(), gradient, 0);
    EXPECT_EQ(gradient, model.weight().grad().to_vector<double>());
  }
}

TEST(Hooks, AnErrorLeavesNoGradient) {
  const nn::Linear model(2, 2);
  const DistributedDataParallel ddp(
      world(), placed(model),
      {.hook = [](const GradientBucket&) -> Future<void> { throw std::range_error("no"); }});
  thrown_by<std::range_error>([&] { backward(ddp, 1); });
  EXPECT_FALSE(model.weight().grad().defined());
}

TEST(Hooks, AnErrorOnOneRankReachesAllAndTheNextPassWorks) {
  REQUIRE_RANKS(2);
  enum class Fault : std::uint8_t { none, before, between, in_continuation, in_backward };
  for (const bool blocks : {false, true}) {
    Fault fault = Fault::none;
    std::size_t faulty_bucket = 0;
    const auto trip = [&](Fault place, std::size_t bucket) {
      if (me() == 1 && fault == place && bucket == faulty_bucket) throw std::range_error("no");
    };
    const auto hook = [&](const GradientBucket& bucket) {
      trip(Fault::before, bucket.index);
      if (blocks) barrier(bucket.group);
      trip(Fault::between, bucket.index);
      return all_reduce_async(bucket.group, bucket.values).then([&, index = bucket.index] {
        trip(Fault::in_continuation, index);
      });
    };
    const auto faulty = [&](const Tensor& x) {
      return autograd::on_backward(x, [&] { trip(Fault::in_backward, faulty_bucket); });
    };
    const nn::Sequential model(nn::Linear(8, 8), nn::Linear(8, 8), faulty, nn::Linear(8, 8));
    const DistributedDataParallel ddp(world(), placed(model),
                                      {.bucket_bytes = 256, .overlap = !blocks, .hook = hook});
    optim::Sgd optimizer(model.parameters(), {.lr = 0});
    const Tensor last_bias = model.parameters().back();
    for (const Fault place :
         {Fault::before, Fault::between, Fault::in_continuation, Fault::in_backward}) {
      for (faulty_bucket = 0; faulty_bucket < 3; faulty_bucket += 2) {
        fault = place;
        if (me() == 1) {
          thrown_by<std::range_error>([&] { backward(ddp, 1); });
        } else {
          EXPECT_THAT(thrown_by<RemoteError>([&] { backward(ddp, 1); }),
                      HasSubstr("rank 1 failed"));
        }
        EXPECT_FALSE(last_bias.grad().defined());
        fault = Fault::none;
        (me() * sum(ddp(placed(Tensor::ones({1, 8}))))).backward();
        EXPECT_THAT(last_bias.grad().to_vector<float>(), Each(FloatNear(mean_rank(), 1e-6)));
        optimizer.zero_grad();
      }
    }
  }
}

TEST(Hooks, AnErrorFromOneRanksOwnCommunicationReachesAll) {
  REQUIRE_RANKS(2);
  bool faulty = true;
  const auto hook = [&](const GradientBucket& bucket) {
    return all_reduce_async(bucket.group, bucket.values).then([&] {
      if (me() == 1 && faulty) throw MismatchError("recv: another length");
    });
  };
  const nn::Linear model(2, 2);
  const DistributedDataParallel ddp(world(), placed(model), {.hook = hook});
  EXPECT_THAT(thrown_by<Error>([&] { backward(ddp, 1); }), HasSubstr("another length"));
  EXPECT_FALSE(model.weight().grad().defined());
  faulty = false;
  backward(ddp, me());
  EXPECT_THAT(model.weight().grad().to_vector<float>(), Each(FloatNear(mean_rank(), 1e-6)));
}

TEST(Hooks, ARankThatSkipsACollectiveCausesAnError) {
  REQUIRE_RANKS(2);
  const auto hook = [](const GradientBucket& bucket) {
    if (me() == 0) barrier(bucket.group);
    return all_reduce_async(bucket.group, bucket.values);
  };
  const nn::Linear model(2, 2);
  const DistributedDataParallel ddp(world(), placed(model), {.overlap = false, .hook = hook});
  thrown_by<MismatchError>([&] { backward(ddp, 1); });
}

TEST(Statistics, DescribeBucketsAndFindTheSlowestRank) {
  const nn::Sequential model(nn::Linear(16, 16), nn::Linear(16, 16));
  const DistributedDataParallel ddp(world(), placed(model), {.bucket_bytes = 1024});
  const int slow = world().size() - 1;
  for (int step = 0; step < 3; ++step) {
    barrier(world());
    if (me() == slow && step < 2) std::this_thread::sleep_for(std::chrono::milliseconds(300));
    backward(ddp, 1);
  }
  const DataParallelStatistics statistics = ddp.statistics();
  ASSERT_EQ(statistics.buckets.size(), 2U);
  EXPECT_EQ(statistics.parameter_names[statistics.buckets[0].gradients[0]], "1.weight");
  const std::size_t multiple = tested_device == Device::cpu ? 1 : 64 * world().size();
  const std::size_t bytes = (1088 + multiple - 1) / multiple * multiple;
  EXPECT_EQ(statistics.buckets[0].bytes, bytes);
  EXPECT_EQ(statistics.reductions, 3);
  EXPECT_EQ(statistics.bytes_reduced, 6 * bytes);
  EXPECT_EQ(statistics.slowest_rank, slow);
  if (me() != slow) EXPECT_GT(statistics.time_waiting.count(), 0);
}

TEST(Statistics, CountWaitsInTheLoopsOtherCollectives) {
  REQUIRE_RANKS(2);
  const Group other = world().duplicate();
  const std::function<void()> collectives[] = {[] { barrier(world()); }, [&] { barrier(other); },
                                               [] { barrier_async(world()).wait(); }};
  int slow = 0;
  for (const auto& collective : collectives) {
    slow = (slow + 1) % world().size();
    const DistributedDataParallel ddp(world(), placed(nn::Linear(2, 2)));
    if (me() == slow) std::this_thread::sleep_for(std::chrono::milliseconds(600));
    collective();
    backward(ddp, 1);
    EXPECT_EQ(ddp.statistics().slowest_rank, slow);
    if (me() != slow) EXPECT_GT(ddp.statistics().time_waiting.count(), 0.2);
  }
}

TEST(Sharding, EachRankKeepsItsShareOfTheStateAndTakesNoNewMemory) {
  const nn::Sequential model(nn::Linear(300, 300), nn::Linear(300, 10));
  const DistributedDataParallel ddp(world(), placed(model));
  ShardedOptimizer optimizer(ddp, optim::AdamOptions{});
  std::size_t warm = 0;
  for (int step = 0; step < 6; ++step) {
    if (step == 3) warm = memory_statistics().system_allocations;
    optimizer.zero_grad();
    backward(ddp, 1);
    optimizer.step();
  }
  EXPECT_EQ(memory_statistics().system_allocations, warm);
  double bytes = 0;
  for (const NamedTensor& entry : optimizer.state_dict())
    bytes += static_cast<double>(entry.tensor.layout().nbytes());
  EXPECT_NEAR(bytes * world().size() / (2 * sizeof(float) * 301 * 310), 1, 0.05);
}

TEST(Sharding, AnotherRanksStateIsRefused) {
  REQUIRE_RANKS(2);
  const nn::Linear model(64, world().size(), {.bias = false});
  const DistributedDataParallel ddp(world(), placed(model));
  ShardedOptimizer optimizer(ddp, optim::AdamOptions{});
  sum(ddp(placed(Tensor::ones({1, 64})))).backward();
  optimizer.step();
  NamedTensors state = optimizer.state_dict();
  optimizer.load_state_dict(state);
  for (NamedTensor& entry : state) {
    entry.tensor = entry.tensor.clone();
    broadcast(world(), entry.tensor, 0);
  }
  if (me() == 0) return;
  EXPECT_THAT(thrown_by<ArgumentError>([&] { optimizer.load_state_dict(state); }),
              HasSubstr("other slices"));
}

TEST(Sharding, GradientsCanBeReadOnlyOnceGathered) {
  const nn::Linear model(40, 40);
  const DistributedDataParallel ddp(world(), placed(model));
  ShardedOptimizer optimizer(ddp, optim::SgdOptions{});
  backward(ddp, me());
  EXPECT_THAT(thrown_by<StateError>([&] { model.weight().grad(); }), HasSubstr("gather_gradients"));
  thrown_by<StateError>([&] { optim::clip_grad_norm(model.parameters(), 1); });
  thrown_by<StateError>([&] { optim::Sgd(model.parameters(), {}).step(); });
  EXPECT_NEAR(optimizer.clip_grad_norm(100, {.norm_type = HUGE_VAL}), std::max(1.0F, mean_rank()),
              1e-6);
  optimizer.gather_gradients();
  EXPECT_THAT(model.weight().grad().to_vector<float>(), Each(FloatNear(mean_rank(), 1e-6)));
}

TEST(Sharding, RefusesMisuse) {
  const nn::Linear model(4, 4);
  const DistributedDataParallel ddp(world(), placed(model));
  thrown_by<ArgumentError>(
      [&] { const ShardedOptimizer other(ddp, {Tensor::ones({1})}, optim::SgdOptions{}); });
  ShardedOptimizer optimizer(ddp, {model.weight()}, optim::SgdOptions{.lr = me() == 1 ? 0.2 : 0.1});
  thrown_by<StateError>([&] { const ShardedOptimizer second(ddp, optim::SgdOptions{}); });
  thrown_by<ArgumentError>([&] { optimizer.add_group({model.weight()}, optim::SgdOptions{}); });
  thrown_by<ArgumentError>([&] { optimizer.add_group({model.bias()}, optim::AdamOptions{}); });
  REQUIRE_RANKS(2);
  const auto before = model.weight().to_vector<float>();
  backward(ddp, 1);
  EXPECT_THAT(thrown_by<MismatchError>([&] { optimizer.step(); }),
              AllOf(HasSubstr("drift apart"), HasSubstr("learning rates")));
  EXPECT_EQ(model.weight().to_vector<float>(), before);
}

}  // namespace
}  // namespace cohort::test
