// Loops on several ranks, against one process that has all their samples.

#include <optional>
#include <sstream>

#include <c10/core/StreamGuard.h>

#include "models.hpp"

namespace cohort::test {
namespace {

TEST(Training, EqualsOneProcessWithTorchsOptimizerClippingAndBothFormsOfZeroGrad) {
  auto model = mlp(my_rank());
  auto alone = mlp();
  const Ddp ddp(world(), model, small_buckets);
  torch::optim::Adam ours(model->parameters(), 0.01);
  torch::optim::Adam theirs(alone->parameters(), 0.01);
  for (int step = 0; step < 6; ++step) {
    const bool to_none = step % 2 == 0;
    step < 3 ? ours.zero_grad(to_none) : model->zero_grad(to_none);
    theirs.zero_grad();
    loss_of(ddp(samples(my_rank(), step))).backward();
    loss_of(alone->forward(all_samples(step))).backward();
    EXPECT_NEAR(torch::nn::utils::clip_grad_norm_(model->parameters(), 0.1),
                torch::nn::utils::clip_grad_norm_(alone->parameters(), 0.1), 1e-11);
    EXPECT_TRUE(same_gradients(model, alone));
    ours.step();
    theirs.step();
  }
  EXPECT_TRUE(near(model->parameters(), alone->parameters(), 1e-9));
  const DataParallelStatistics statistics = ddp.statistics();
  EXPECT_EQ(statistics.reductions, 6);
  EXPECT_GT(statistics.buckets.size(), 2);
  EXPECT_EQ(statistics.parameter_names, model->named_parameters().keys());
}

TEST(Training, FollowsLibTorchsCurrentStream) {
  if (!on_gpu()) GTEST_SKIP() << "the host has no streams";
  const c10::StreamGuard guard(side_stream());
  for (const bool sharded : {false, true}) {
    auto model = mlp(my_rank());
    auto alone = mlp();
    for (const auto& each : {model, alone}) each->parameters()[2].register_hook(&late);
    const Ddp ddp(world(), model, small_buckets);
    std::optional<libtorch::ShardedOptimizer> ours;
    if (sharded) ours.emplace(ddp, optim::SgdOptions{.lr = 0.1});
    for (int step = 0; step < 3; ++step) {
      model->zero_grad();
      loss_of(ddp(late(samples(my_rank(), step)))).backward();
      sharded ? ours->step() : void(torch::optim::SGD(model->parameters(), 0.1).step());
    }
    for (int step = 0; step < 3; ++step) {
      alone->zero_grad();
      loss_of(alone->forward(all_samples(step))).backward();
      torch::optim::SGD(alone->parameters(), 0.1).step();
    }
    EXPECT_TRUE(near(model->parameters(), alone->parameters()));
  }
}

TEST(Training, WeighsUnevenAndEmptyMicroBatches) {
  auto model = mlp();
  auto alone = mlp();
  const Ddp ddp(world(), model, small_buckets);
  const auto part = [](int rank, int pass) { return samples(rank, pass, (rank + pass) % 3); };
  const auto run = [&](int pass) {
    ddp.set_sample_count(part(my_rank(), pass).size(0));
    loss_of(ddp(part(my_rank(), pass))).backward();
  };
  for (const bool to_none : {true, false}) {
    {
      const auto local = ddp.no_sync();
      run(4);
      model->zero_grad(to_none);  // Abandons that pass, and its count.
      run(0);
      run(1);
    }
    run(2);
    alone->zero_grad();
    loss_of(alone->forward(everyones([&](int rank) {
      return torch::cat({part(rank, 0), part(rank, 1), part(rank, 2)});
    }))).backward();
    EXPECT_TRUE(same_gradients(model, alone));
    model->zero_grad();
  }
  EXPECT_EQ(ddp.statistics().reductions, 2);
}

TEST(Training, AddsToGradientsThatWereLeftOrAssigned) {
  auto model = mlp();
  auto alone = mlp();
  const Ddp ddp(world(), model);
  for (int step = 0; step < 3; ++step) {
    loss_of(ddp(samples(my_rank(), step))).backward();
    loss_of(alone->forward(all_samples(step))).backward();
    EXPECT_TRUE(same_gradients(model, alone));
    for (const auto& each : {model, alone})
      each->parameters()[0].mutable_grad() = wave({5, 40}, step).t();
  }
}

TEST(Training, UnusedParametersCountAsZeroOrKeepNoGradient) {
  const auto model = std::make_shared<Parts>();
  const torch::Tensor on_first = model->register_parameter("on_first", wave({3}, 1));
  const torch::Tensor nowhere = model->register_parameter("nowhere", wave({3}, 2));
  const Ddp ddp(world(), model);
  ddp.track(my_rank() == 0 ? on_first * 6 : wave({3}, 3)).sum().backward();
  EXPECT_TRUE(near({on_first.grad()}, {torch::full_like(on_first, 6.0 / rank_count())}));
  EXPECT_FALSE(nowhere.grad().defined());
  EXPECT_THAT(thrown_by<StateError>([&] { ddp(on_first); }), HasSubstr("track"));
}

TEST(Training, BuffersAreRankZerosAndAreLookedUpAfresh) {
  const auto model = std::make_shared<Parts>();
  torch::nn::BatchNorm1d norm =
      model->register_module("norm", in_double(torch::nn::BatchNorm1d(5)));
  torch::Tensor& replaced = model->register_buffer("replaced", placed(torch::zeros({2})));
  auto alone = in_double(torch::nn::BatchNorm1d(5));
  const Ddp ddp(world(), model);
  for (int step = 0; step < 3; ++step) {
    if (my_rank() != 0) norm(samples(my_rank(), 9));  // Moves the counter on.
    replaced = placed(torch::full({step + 1}, 10.0 * step + my_rank()));
    loss_of(ddp.track(norm(samples(my_rank(), step)))).backward();
    alone(samples(0, step));
    EXPECT_TRUE(near(norm->buffers(), alone->buffers(), 0));
    EXPECT_TRUE(near({replaced}, {torch::full({step + 1}, 10.0 * step)}, 0));
  }
  EXPECT_EQ(norm->num_batches_tracked.item<std::int64_t>(), 3);
}

TEST(Training, AHookReducesTheBuckets) {
  auto model = mlp();
  auto alone = mlp();
  std::size_t calls = 0;
  DataParallelOptions options = small_buckets;
  options.hook = [&](const GradientBucket& bucket) {
    ++calls;
    return float16_compression(bucket);
  };
  const Ddp ddp(world(), model, options);
  const std::size_t buckets = ddp.statistics().buckets.size();
  loss_of(ddp(samples(my_rank(), 0))).backward();
  loss_of(alone->forward(all_samples(0))).backward();
  EXPECT_EQ(calls, buckets);
  EXPECT_TRUE(same_gradients(model, alone, 2e-3));
  EXPECT_FALSE(same_gradients(model, alone, 1e-9));
}

/// Rank r has r + 1 steps of data.
torch::Tensor remaining_samples(int step) {
  return everyones([=](int rank) { return samples(rank, step, step <= rank ? 4 : 0); });
}

TEST(Join, AllGetTheLastRanksModelOptimizerAndSchedule) {
  auto model = mlp();
  auto alone = mlp();
  const Ddp ddp(world(), model, small_buckets);
  torch::Tensor own = placed(torch::zeros({1})).requires_grad_();
  torch::optim::AdamW ours(model->parameters(), 0.01);
  ours.add_param_group(Tensors{own});
  torch::optim::AdamW theirs(alone->parameters(), 0.01);
  torch::optim::StepLR our_schedule(ours, 2, 0.5);
  torch::optim::StepLR their_schedule(theirs, 2, 0.5);
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (int step = 0; step <= my_rank(); ++step) {
      ours.zero_grad();
      (loss_of(ddp(samples(my_rank(), step))) + own.sum()).backward();
      ours.step();
      our_schedule.step();
    }
    ddp.join(ours, our_schedule);
    for (int step = 0; step < rank_count(); ++step) {
      theirs.zero_grad();
      loss_of(alone->forward(remaining_samples(step))).backward();
      theirs.step();
      their_schedule.step();
    }
    EXPECT_TRUE(near(model->parameters(), alone->parameters(), 1e-9));
  }
  const auto& state = *ours.state().at(own.unsafeGetTensorImpl());
  EXPECT_EQ(dynamic_cast<const torch::optim::AdamWParamState&>(state).step(), 2 * (my_rank() + 1));
}

TEST(Sharding, EqualsTorchsOptimizerWithGroupsClippingAndJoin) {
  auto model = mlp(my_rank());
  auto alone = mlp();
  const Ddp ddp(world(), model, small_buckets);
  const Tensors all = model->parameters();
  const torch::Tensor earlier_view = all[0].detach()[1];
  libtorch::ShardedOptimizer ours(ddp, {all[0], all[1]}, optim::AdamOptions{.lr = 0.01});
  ours.add_group({all.begin() + 2, all.end()}, optim::AdamOptions{.lr = 0.02});
  const Tensors others = alone->parameters();
  torch::optim::Adam theirs(Tensors{others[0], others[1]}, 0.01);
  theirs.add_param_group({Tensors(others.begin() + 2, others.end()),
                          std::make_unique<torch::optim::AdamOptions>(0.02)});
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (int step = 0; step <= my_rank(); ++step) {
      epoch == 0 ? ours.zero_grad() : model->zero_grad();
      loss_of(ddp(samples(my_rank(), step))).backward();
      if (epoch == 1) ours.clip_grad_norm(0.1);
      ours.step();
    }
    ddp.join(ours);
    for (int step = 0; step < rank_count(); ++step) {
      theirs.zero_grad();
      loss_of(alone->forward(remaining_samples(step))).backward();
      if (epoch == 1) torch::nn::utils::clip_grad_norm_(others, 0.1);
      theirs.step();
    }
    EXPECT_TRUE(near(all, others, 1e-9));
  }
  EXPECT_TRUE(near({earlier_view}, {all[0][1]}, 0));
}

TEST(Sharding, APartialGradientCannotBeUsedUntilItIsGathered) {
  auto model = mlp();
  auto alone = mlp();
  const Ddp ddp(world(), model);
  {
    libtorch::ShardedOptimizer optimizer(ddp, optim::SgdOptions{.lr = 0.1});
    loss_of(ddp(samples(my_rank(), 0))).backward();
    loss_of(alone->forward(all_samples(0))).backward();
    const Tensors all = model->parameters();
    EXPECT_THAT(thrown_by<c10::Error>([&] { torch::nn::utils::clip_grad_norm_(all, 1); }),
                HasSubstr("'0.weight' is sharded"));
    EXPECT_THAT(thrown_by<c10::Error>([&] { torch::optim::SGD(all, 0.1).step(); }),
                HasSubstr("gather_gradients"));
    optimizer.gather_gradients();
    EXPECT_TRUE(same_gradients(model, alone));
    EXPECT_TRUE(near(all, alone->parameters(), 0));

    const torch::Tensor stale = loss_of(ddp(samples(my_rank(), 1)));
    optimizer.step();
    EXPECT_THAT(thrown_by<c10::Error>([&] { stale.backward(); }), HasSubstr("inplace operation"));
    loss_of(ddp(samples(my_rank(), 1))).backward();
  }
  EXPECT_FALSE(model->parameters()[0].grad().defined());
}

TEST(Training, GoesOnAfterTorchLoadHasReplacedTheParametersMemory) {
  for (const bool sharded : {false, true}) {
    auto model = mlp(1);
    auto alone = mlp();
    const Ddp ddp(world(), model);
    std::optional<libtorch::ShardedOptimizer> ours;
    if (sharded) ours.emplace(ddp, optim::SgdOptions{.lr = 0.1});
    for (int step = 0; step < 3; ++step) {
      std::stringstream file;
      torch::save(alone, file);
      torch::load(model, file);
      model->zero_grad();
      alone->zero_grad();
      loss_of(ddp(samples(my_rank(), step))).backward();
      sharded ? ours->step() : void(torch::optim::SGD(model->parameters(), 0.1).step());
      loss_of(alone->forward(all_samples(step))).backward();
      torch::optim::SGD(alone->parameters(), 0.1).step();
      EXPECT_TRUE(near(model->parameters(), alone->parameters()));
    }
  }
}

TEST(Training, APassForGivenInputsIsReducedAfterTorchLoad) {
  auto model = mlp();
  auto alone = mlp();
  const Ddp ddp(world(), model);
  std::stringstream file;
  torch::save(alone, file);
  torch::load(model, file);
  loss_of(ddp(samples(my_rank(), 0))).backward({}, false, false, model->parameters());
  loss_of(alone->forward(all_samples(0))).backward();
  EXPECT_EQ(ddp.statistics().reductions, 1);
  EXPECT_TRUE(same_gradients(model, alone));
}

TEST(Training, AGradientOfAnotherShapeOnOneRankFailsThePassOnAll) {
  auto model = mlp();
  auto alone = mlp();
  const Ddp ddp(world(), model, small_buckets);
  const auto backward = [&] { loss_of(ddp(samples(my_rank(), 0))).backward(); };
  if (my_rank() == 0) {
    model->parameters()[2].mutable_grad() = wave({3}, 0);
    EXPECT_THAT(thrown_by<StateError>(backward), HasSubstr("a gradient that is Double[3]"));
  } else {
    EXPECT_THAT(thrown_by<RemoteError>(backward), HasSubstr("threw"));
  }
  backward();
  loss_of(alone->forward(all_samples(0))).backward();
  EXPECT_TRUE(same_gradients(model, alone));
}

/// A parameter that is frozen when the optimizer is made stays outside the buckets.
TEST(Sharding, StepsValuesThatWereSwappedInAndSparesThoseSwappedOut) {
  for (const bool in_buckets : {true, false}) {
    const auto model = std::make_shared<Parts>();
    model->register_parameter("other", wave({3}, 0));
    torch::Tensor weight = model->register_parameter("weight", wave({3}, 1), in_buckets);
    const Ddp ddp(world(), model);
    libtorch::ShardedOptimizer optimizer(ddp, optim::SgdOptions{.lr = 0.5});
    weight.set_requires_grad(true);
    for (int step = 0; step < 3; ++step) {
      const torch::Tensor kept = weight.data();
      const torch::Tensor copy = kept.clone();
      weight.set_data(wave({3}, 2 + step));
      optimizer.zero_grad();
      ddp.track(weight).sum().backward();
      optimizer.step();
      EXPECT_TRUE(near({weight, kept}, {wave({3}, 2 + step) - 0.5, copy}));
    }
  }
}

TEST(Sharding, SmallStepsOfSixteenBitsAddUpOutsideTheBuckets) {
  torch::nn::Embedding table(torch::nn::EmbeddingOptions(2, 1).sparse(true));
  table->to(torch_device());
  table->weight.set_data(placed(torch::ones({2, 1}, torch::kBFloat16)));
  table->register_parameter("dense", wave({3}, 0));
  const Ddp ddp(world(), table);
  libtorch::ShardedOptimizer optimizer(ddp, optim::SgdOptions{.lr = 0x1p-11});
  for (int step = 0; step < 8; ++step) {
    optimizer.zero_grad();
    ddp(placed(torch::tensor({1}))).sum().backward();
    optimizer.step();
  }
  EXPECT_EQ(table->weight[1].item<double>(), 1 - 0x1p-8);
}

TEST(Drift, RanksThatStepDifferentlyAreToldAndSyncParamsMendsIt) {
  REQUIRE_RANKS(2);
  auto model = mlp();
  const Ddp ddp(world(), model);
  loss_of(ddp(samples(my_rank(), 0))).backward();
  torch::optim::SGD(model->parameters(), 0.1 + my_rank()).step();
  EXPECT_THAT(thrown_by<MismatchError>([&] { loss_of(ddp(samples(my_rank(), 1))).backward(); }),
              HasSubstr("drifted apart: '0.weight'"));
  libtorch::sync_params(world(), model, 0);
  loss_of(ddp(samples(my_rank(), 1))).backward();
  EXPECT_TRUE(model->parameters()[0].grad().defined());
}

TEST(Wrapping, NamesTheFirstDifferenceBetweenTheRanksModels) {
  REQUIRE_RANKS(2);
  auto model = cnn();
  if (my_rank() == 1) make_channels_last(model);
  EXPECT_THAT(thrown_by<MismatchError>([&] { Ddp(world(), model); }),
              HasSubstr("'0.weight' Double[4, 2, 3, 3] with strides [18, 1, 6, 2]"));
}

TEST(Wrapping, RefusesASecondWrapperAndALaterConversion) {
  auto model = mlp();
  const Ddp ddp(world(), model);
  EXPECT_THAT(thrown_by<StateError>([&] { Ddp(world(), model); }), HasSubstr("destroy that first"));
  model->to(torch::kFloat);
  EXPECT_THAT(
      thrown_by<StateError>([&] { loss_of(ddp(samples(0, 0).to(torch::kFloat))).backward(); }),
      HasSubstr("'0.weight' has become Float[40, 5]"));
}

}  // namespace
}  // namespace cohort::test
