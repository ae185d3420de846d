// A rank that gives up a step before its backward pass must not pair its next batch with that step.

#include <optional>

#include <cohort/cohort.hpp>

#include "support/mpi_test.hpp"
#include "support/placement.hpp"

namespace cohort::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

struct BadBatch : std::runtime_error {
  BadBatch() : std::runtime_error("a bad batch") {}
};

void throw_if(bool bad) {
  if (bad) throw BadBatch();
}

bool is_unlucky() { return me() == world().size() - 1; }

/// Gives a weight the gradient `value`, on which all ranks agree if they have the same batch.
Tensor sample_of(double value) { return placed(Tensor::full({1, 1}, value)); }

struct Loop {
  explicit Loop(const DataParallelOptions& options = {}) : ddp(world(), placed(model), options) {}

  /// The gradients of the steps from 1 to 5 that threw nothing.
  std::vector<double> run(const std::function<void(int)>& step) {
    std::vector<double> gradients;
    for (int batch = 1; batch <= 5; ++batch) {
      if (clears) optimizer.zero_grad();
      try {
        step(batch);
      } catch (const BadBatch&) {
        continue;
      } catch (const RemoteError& error) {
        told = error.what();
        continue;
      }
      gradients.push_back(std::round(model.weight().grad().item() * 1e3) / 1e3);
      optimizer.step();
      optimizer.zero_grad();
    }
    ddp.join(optimizer);
    return gradients;
  }

  void backward(double value, bool bad) const {
    const Tensor output = ddp(sample_of(value));
    throw_if(bad);
    sum(output).backward();
  }

  nn::Linear model{1, 1, {.bias = false}};
  DistributedDataParallel ddp;
  optim::Sgd optimizer{model.parameters(), {}};
  bool clears = true;
  std::string told;
};

TEST(SkippedSteps, ALossThatThrowsFailsThatStepOnAllRanks) {
  const CommunicationHook sum_hook = [](const GradientBucket& bucket) {
    return all_reduce_async(bucket.group, bucket.values);
  };
  for (int variant = 0; variant < 3; ++variant) {
    SCOPED_TRACE(variant);
    Loop loop({.hook = variant == 2 ? sum_hook : CommunicationHook()});
    if (variant == 1) loop.ddp.set_sample_count(1);
    // The first, and several in a row up to the last.
    const auto step = [&](int batch) { loop.backward(batch, is_unlucky() && batch != 2); };
    EXPECT_THAT(loop.run(step), ElementsAre(2));
    if (!is_unlucky()) EXPECT_THAT(loop.told, HasSubstr("skipped this step"));
  }
}

TEST(SkippedSteps, RanksMaySkipAnyStepsEach) {
  REQUIRE_RANKS(2);
  for (int pattern = 0; pattern < 64; pattern += tested_device == Device::cpu ? 1 : 5) {
    const auto skips = [=](int rank, int batch) {
      return rank < 2 && batch >= 3 && (pattern >> (3 * rank + batch - 3) & 1) != 0;
    };
    std::vector<double> expected;
    for (int batch = 1; batch <= 5; ++batch) {
      if (!skips(0, batch) && !skips(1, batch)) expected.push_back(batch);
    }
    Loop loop;
    EXPECT_EQ(loop.run([&](int batch) { loop.backward(batch, skips(me(), batch)); }), expected)
        << pattern;
  }
}

TEST(SkippedSteps, APassThatOneRankDropsWithoutAnExceptionIsALastingError) {
  REQUIRE_RANKS(2);
  for (int variant = 0; variant < 6; ++variant) {
    SCOPED_TRACE(variant);
    const Loop loop;
    if (variant == 5) loop.model.eval();
    if (variant < 2) loop.backward(1, false);
    if (variant == 0) loop.model.zero_grad();
    // A validation, or a step that `continue` has left.
    const Tensor batch = placed(Tensor::ones({variant == 3 ? 7 : 1, 1}));
    Tensor output = is_unlucky() ? loop.ddp(batch) : Tensor();
    if (variant != 4) output = {};
    for (int later = 0; later < 2; ++later) {
      EXPECT_THAT(thrown_by<MismatchError>([&] { loop.backward(2, false); }),
                  AllOf(HasSubstr("ddp.fail()"), HasSubstr("NoGrad")));
    }
  }
}

TEST(SkippedSteps, ALossNeedNotUseEveryTrackedOutput) {
  Loop loop;
  const auto step = [&](int batch) {
    const Tensor first = loop.ddp.track(loop.model(sample_of(0)));
    const Tensor second = loop.ddp.track(loop.model(sample_of(batch)));
    sum(is_unlucky() ? second : first + second).backward();
  };
  EXPECT_THAT(loop.run(step), ElementsAre(1, 2, 3, 4, 5));
}

TEST(SkippedSteps, RanksMayAgreeToSkipABatchThatOneCouldNotLoad) {
  enum class Exit : std::uint8_t { throws, returns, keeps_loss };
  for (const Exit way : {Exit::throws, Exit::returns, Exit::keeps_loss}) {
    SCOPED_TRACE(static_cast<int>(way));
    Loop loop;
    Tensor kept;
    const auto backward_if_all_can = [&](int batch) {
      Tensor local;
      Tensor& loss = way == Exit::keeps_loss ? kept : local;
      int bad = me() == 0 && (batch == 2 || batch == 4) ? 1 : 0;
      if (bad == 0) loss = sum(loop.ddp(sample_of(batch)));
      all_reduce(world(), bad);
      throw_if(bad != 0 && way == Exit::throws);
      if (bad == 0) loss.backward();
      return bad == 0;
    };
    EXPECT_THAT(loop.run([&](int batch) { throw_if(!backward_if_all_can(batch)); }),
                ElementsAre(1, 3, 5));
    EXPECT_EQ(loop.told, "");
  }
}

TEST(SkippedSteps, ACollectiveOrASamplerShowsThatAPassWasAValidation) {
  for (const bool has_sampler : {false, true}) {
    SCOPED_TRACE(has_sampler);
    Loop loop;
    const DistributedSampler sampler(world(), 5 * world().size(), {.batch_size = world().size()});
    const auto step = [&](int batch) {
      if (me() == 0 && batch > 1) {
        loop.ddp(sample_of(100));
        thrown_by<BadBatch>([&] { loop.backward(100, true); });
      }
      if (has_sampler) {
        EXPECT_EQ(sampler.batch(batch - 1).size(), 1U);
      } else {
        barrier(world());
      }
      loop.backward(batch, false);
    };
    EXPECT_THAT(loop.run(step), ElementsAre(1, 2, 3, 4, 5));
  }
}

TEST(SkippedSteps, ASamplerHidesNoSkip) {
  for (const bool deals_once : {false, true}) {
    Loop loop;
    const DistributedSampler sampler(world(), 5 * world().size(), {.batch_size = world().size()});
    const auto step = [&](int batch) {
      if (batch == 1 || !deals_once) EXPECT_EQ(sampler.batch(batch - 1).size(), 1U);
      loop.backward(batch, is_unlucky() && batch == (deals_once ? 1 : 3));
    };
    EXPECT_THAT(loop.run(step), ElementsAre(deals_once ? 2 : 1, deals_once ? 3 : 2, 4, 5));
  }
}

TEST(SkippedSteps, AllRanksMayDropAPassWhateverTheirNumbersOfMicroBatches) {
  for (const int bad_batch : {0, 3}) {
    Loop loop;
    loop.ddp.set_sample_count(1);
    const auto step = [&](int batch) {
      EXPECT_FALSE(loop.ddp(sample_of(100)).detach().requires_grad());
      for (int pass = 0; pass < me() && bad_batch == 0; ++pass) {
        const auto local = loop.ddp.no_sync();
        loop.backward(batch, false);
      }
      loop.backward(batch, is_unlucky() && batch == bad_batch);
    };
    std::vector<double> expected{1, 2, 3, 4, 5};
    std::erase(expected, bad_batch);
    EXPECT_EQ(loop.run(step), expected);
  }
}

TEST(SkippedSteps, ACollectiveThatTheOthersMadeBeforeTheirBackwardHidesNoSkip) {
  REQUIRE_RANKS(2);
  Loop loop;
  const auto step = [&](int batch) {
    const Tensor output = loop.ddp(sample_of(batch));
    if (batch == 2) barrier(world());
    throw_if(is_unlucky() && batch == 2);
    sum(output).backward();
  };
  EXPECT_THAT(loop.run(step), ElementsAre(1, 3, 4, 5));
}

TEST(SkippedSteps, FailThatMeetsACollectiveInTheLossIsALastingError) {
  REQUIRE_RANKS(2);
  for (const bool in_backward : {false, true}) {
    SCOPED_TRACE(in_backward);
    const Loop loop;
    const auto step = [&](bool bad) {
      loop.model.zero_grad();
      const Tensor output = loop.ddp(sample_of(1));
      if (bad && !in_backward) return loop.ddp.fail();
      const Tensor loss = sum(autograd::all_gather(world(), output));
      if (bad) return loop.ddp.fail();
      loss.backward();
    };
    step(false);
    thrown_by<MismatchError>([&] { step(is_unlucky()); });
    for (int later = 0; later < 2; ++later) {
      EXPECT_THAT(thrown_by<MismatchError>([&] { step(false); }),
                  AllOf(HasSubstr("agree to skip"), HasSubstr("Wrap the model again")));
    }
  }
  Loop anew;
  EXPECT_THAT(anew.run([&](int batch) { anew.backward(batch, false); }),
              ElementsAre(1, 2, 3, 4, 5));
}

TEST(SkippedSteps, FailTellsTheOthersAtOnceAndWhy) {
  Loop loop;
  const auto step = [&](int batch) {
    try {
      throw_if(is_unlucky() && batch == 1);
      loop.ddp.set_sample_count(1);
      loop.backward(batch, is_unlucky() && batch == 3);
    } catch (const BadBatch&) {
      loop.ddp.fail();
      barrier(world());
      throw;
    } catch (const RemoteError&) {
      barrier(world());
      throw;
    }
  };
  EXPECT_THAT(loop.run(step), ElementsAre(2, 4, 5));
  if (!is_unlucky()) EXPECT_THAT(loop.told, HasSubstr("a bad batch"));
}

TEST(SkippedSteps, FailMayFollowAStepThatAnExceptionSkipped) {
  Loop loop;
  const auto step = [&](int batch) {
    if (!is_unlucky() || batch != 3) return loop.backward(batch, is_unlucky() && batch == 2);
    loop.ddp(sample_of(batch));
    loop.ddp.fail();
    throw BadBatch();
  };
  EXPECT_THAT(loop.run(step), ElementsAre(1, 4, 5));
}

TEST(SkippedSteps, APassWithoutSamplesMayStandInForTheOneThatThrew) {
  REQUIRE_RANKS(2);
  Loop loop;
  const auto step = [&](int batch) {
    try {
      loop.ddp.set_sample_count(1);
      loop.backward(batch, is_unlucky() && batch % 2 == 1);
    } catch (const BadBatch&) {
      loop.ddp.set_sample_count(0);
      loop.ddp.track(placed(Tensor::zeros({}))).backward();
    }
  };
  EXPECT_THAT(loop.run(step), ElementsAre(1, 2, 3, 4, 5));
}

TEST(SkippedSteps, RanksThatAgreeToSkipNeedNoTelling) {
  Loop loop;
  const auto step = [&](int batch) {
    Tensor loss;
    int bad = 0;
    try {
      const Tensor output = loop.ddp(sample_of(batch));
      throw_if(is_unlucky() && batch % 2 == 1);
      loss = sum(output);
    } catch (const BadBatch&) {
      bad = 1;
    }
    all_reduce(world(), bad);
    throw_if(bad != 0);
    loss.backward();
  };
  EXPECT_THAT(loop.run(step), ElementsAre(2, 4));
  EXPECT_EQ(loop.told, "");
}

TEST(SkippedSteps, OneRankMayEvaluateAloneInAnyMode) {
  Loop loop;
  const auto step = [&](int batch) {
    loop.backward(batch, false);
    if (!is_unlucky()) return;
    loop.ddp(sample_of(100));
    loop.model.eval();
    thrown_by<BadBatch>([&] { loop.backward(100, true); });
    loop.model.train();
  };
  EXPECT_THAT(loop.run(step), ElementsAre(1, 2, 3, 4, 5));
}

TEST(SkippedSteps, AnExceptionAmidAccumulationIsAnError) {
  REQUIRE_RANKS(2);
  // A skipped step of one micro-batch looks like a step of two without its first, and conversely.
  for (const int own_passes : {1, 2, 3}) {
    const Loop loop;
    loop.ddp.set_sample_count(1);
    const auto step = [&](int passes, bool bad) {
      for (int pass = 1; pass <= passes; ++pass) {
        std::optional<DistributedDataParallel::NoSync> local;
        if (pass < passes) local.emplace(loop.ddp.no_sync());
        loop.backward(1, bad);
      }
    };
    if (is_unlucky()) thrown_by<BadBatch>([&] { step(own_passes, true); });
    EXPECT_THAT(thrown_by<MismatchError>([&] { step(is_unlucky() ? own_passes : 2, false); }),
                HasSubstr("micro-batch"));
  }
}

TEST(SkippedSteps, FailGivesUpAStepOfSeveralPasses) {
  for (int bad_pass = 0; bad_pass < 3; ++bad_pass) {
    Loop loop;
    const auto step = [&](int batch) {
      try {
        for (int pass = 0; pass < 3; ++pass) {
          std::optional<DistributedDataParallel::NoSync> local;
          if (pass < 2) local.emplace(loop.ddp.no_sync());
          loop.backward(batch, is_unlucky() && batch == 2 && pass == bad_pass);
        }
      } catch (const BadBatch&) {
        loop.ddp.fail();
        throw;
      }
    };
    EXPECT_THAT(loop.run(step), ElementsAre(3, 9, 12, 15)) << bad_pass;
  }
}

TEST(SkippedSteps, AnEmptyPassMayStandInForAMicroBatch) {
  Loop loop;
  const auto step = [&](int batch) {
    try {
      const auto local = loop.ddp.no_sync();
      loop.ddp.set_sample_count(1);
      loop.backward(batch, is_unlucky());
    } catch (const BadBatch&) {
      const auto local = loop.ddp.no_sync();
      loop.ddp.set_sample_count(0);
      loop.ddp.track(placed(Tensor::zeros({}))).backward();
    }
    loop.ddp.set_sample_count(1);
    loop.backward(batch, false);
  };
  EXPECT_THAT(loop.run(step), ElementsAre(1, 2, 3, 4, 5));
}

TEST(SkippedSteps, AnEmptyPassMayStandInForAnOutputThatIsLeftUnused) {
  Loop loop;
  const auto step = [&](int batch) {
    {
      const auto local = loop.ddp.no_sync();
      const Tensor output = loop.ddp(sample_of(batch));
      loop.ddp.set_sample_count(is_unlucky() ? 0 : 1);
      (is_unlucky() ? loop.ddp.track(placed(Tensor::zeros({}))) : sum(output)).backward();
    }
    loop.ddp.set_sample_count(1);
    loop.backward(batch, false);
  };
  EXPECT_THAT(loop.run(step), ElementsAre(1, 2, 3, 4, 5));
}

TEST(SkippedSteps, FailGivesUpTheForwardPassesOfOtherModelsToo) {
  Loop generator;
  const Loop critic;
  const auto step = [&](int batch) {
    const Tensor fake = generator.ddp(sample_of(batch));
    if (is_unlucky() && batch == 2) {
      critic.ddp.fail();
      return false;
    }
    critic.backward(batch, false);
    sum(fake).backward();
    return true;
  };
  EXPECT_THAT(generator.run([&](int batch) { throw_if(!step(batch)); }), ElementsAre(1, 3, 4, 5));
}

TEST(SkippedSteps, WhatCannotBeToldFromASkipIsAnError) {
  REQUIRE_RANKS(2);
  const Loop loop;
  if (me() == 0) {
    for (int pass = 0; pass < 3; ++pass) loop.ddp(sample_of(1));
  }
  if (me() == 1) thrown_by<BadBatch>([&] { loop.backward(1, true); });
  if (me() > 1) {
    for (int pass = 0; pass < 2; ++pass) loop.ddp(sample_of(1));
  }
  EXPECT_THAT(thrown_by<MismatchError>([&] { loop.backward(2, false); }), HasSubstr("ddp.fail()"));
}

TEST(SkippedSteps, TheCollectivesOfANormAreNotThePrograms) {
  Loop loop;
  const SyncBatchNorm norm(1);
  const DistributedDataParallel second(world(), placed(norm));
  const auto step = [&](int batch) {
    const Tensor output = loop.ddp(sample_of(batch));
    const Tensor normalized = second(placed(Tensor::full({2, 1}, batch)));
    throw_if(is_unlucky() && (batch == 2 || batch == 3));
    (sum(output) + sum(normalized)).backward();
  };
  EXPECT_THAT(loop.run(step), ElementsAre(1, 4, 5));
}

TEST(SkippedSteps, WorkWithShardingNormsAndTwoModels) {
  for (const bool reversed : {false, true}) {
    Loop loop;
    const SyncBatchNorm norm(1, {.momentum = 1});
    const DistributedDataParallel second(world(), placed(norm));
    ShardedOptimizer sharded(second, optim::SgdOptions{});
    const auto step = [&](int batch) {
      sharded.zero_grad();
      const Tensor pair = placed(Tensor::full({2, 1}, batch)).set_requires_grad();
      const Tensor earlier = sum(reversed ? second(pair) : loop.ddp(sample_of(batch)));
      const Tensor later = sum(reversed ? loop.ddp(sample_of(batch)) : second(pair));
      EXPECT_NEAR(norm.buffer("running_mean").item(), batch, 1e-5);
      throw_if(is_unlucky() && batch % 3 == 2);
      (earlier + later).backward();
      sharded.step();
    };
    EXPECT_THAT(loop.run(step), ElementsAre(1, 3, 4)) << reversed;
  }
}

}  // namespace
}  // namespace cohort::test
