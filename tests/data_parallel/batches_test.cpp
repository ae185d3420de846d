// The ranks' batches must make one global batch, with the weights that the program means.

#include <cohort/cohort.hpp>

#include "support/mpi_test.hpp"
#include "support/placement.hpp"

namespace cohort::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

struct OneWeight {
  explicit OneWeight(const DataParallelOptions& options = {})
      : ddp(world(), placed(model), options) {}

  /// Samples that each give the weight the gradient `me()`.
  static Tensor batch(std::size_t size) { return placed(Tensor::full({size, 1}, me())); }

  void backward(std::size_t size) const { mean(ddp(batch(size))).backward(); }

  nn::Linear model{1, 1, {.bias = false}};
  DistributedDataParallel ddp;
};

TEST(Batches, OfDifferentSizesNeedAWeighting) {
  REQUIRE_RANKS(2);
  const OneWeight plain;
  EXPECT_THAT(thrown_by<MismatchError>([&] { plain.backward(me() == 1 ? 2 : 3); }),
              AllOf(HasSubstr("rank 0 has a batch of 3, while rank 1 has a batch of 2"),
                    HasSubstr("set_sample_count"), HasSubstr("equal_rank_weights")));
  EXPECT_FALSE(plain.model.weight().grad().defined());
  thrown_by<MismatchError>(
      [&] { mean(plain.ddp.track(plain.model(OneWeight::batch(me())))).backward(); });

  plain.ddp.set_sample_count(me());
  plain.backward(me());
  EXPECT_NEAR(plain.model.weight().grad().item(), (2 * world().size() - 1) / 3.0, 1e-5);

  const OneWeight by_rank({.equal_rank_weights = true});
  by_rank.backward(me() + 1);
  EXPECT_NEAR(by_rank.model.weight().grad().item(), mean_rank(), 1e-5);
}

TEST(Batches, ThatAccumulateAreComparedTooUnlessDiscarded) {
  REQUIRE_RANKS(2);
  const OneWeight training;
  const auto accumulate = [&](std::size_t size) {
    const auto local = training.ddp.no_sync();
    training.backward(size);
  };
  accumulate(me() + 1);
  EXPECT_THAT(thrown_by<MismatchError>([&] { training.backward(9); }),
              HasSubstr("a batch of 2, then of 9"));
  accumulate(me() + 1);
  training.model.zero_grad();
  accumulate(4);
  training.backward(9);
  EXPECT_NEAR(training.model.weight().grad().item(), 2 * mean_rank(), 1e-5);
}

TEST(Batches, ACountFromAnEarlierBatchIsNoWeighting) {
  REQUIRE_RANKS(2);
  const OneWeight training;
  training.ddp.set_sample_count(4);
  training.backward(4);
  training.backward(3);
  EXPECT_THAT(thrown_by<MismatchError>([&] { training.backward(me() == 1 ? 1 : 4); }),
              HasSubstr("a batch of 1 and a sample count of 4"));
}

TEST(Batches, ASamplersSharesAreKnownWithoutTheWrappersCall) {
  REQUIRE_RANKS(2);
  const OneWeight training;
  const int ranks = world().size();
  const DistributedSampler sampler(world(), 3 * ranks + 1, {.batch_size = 2 * ranks});
  const auto backward = [&](int step) {
    mean(training.model(OneWeight::batch(sampler.batch(step).size()))).backward();
  };
  backward(0);
  EXPECT_THAT(thrown_by<MismatchError>([&] { backward(1); }), HasSubstr("drop_last"));
}

TEST(Batches, ASamplersBatchSizeIsNoWeightingForItsShortBatch) {
  REQUIRE_RANKS(2);
  const OneWeight training;
  const int ranks = world().size();
  const DistributedSampler sampler(world(), 4 * ranks + 1, {.batch_size = 3 * ranks});
  training.ddp.set_sample_count(3 * ranks);
  training.backward(sampler.batch(0).size());
  EXPECT_THAT(thrown_by<MismatchError>([&] { training.backward(sampler.batch(1).size()); }),
              AllOf(HasSubstr("before every backward"), HasSubstr("do not divide")));
}

TEST(Batches, MustComeFromOneStepOfASampler) {
  REQUIRE_RANKS(2);
  const auto pass_after = [](const Group& group, int advances) {
    const OneWeight training;
    DistributedSampler sampler(group, 2 * group.size(), {.batch_size = group.size()});
    for (int step = 0; step < advances && me() == 1; ++step) sampler.advance();
    training.backward(sampler.batch().size());
    EXPECT_NEAR(training.model.weight().grad().item(), mean_rank(), 1e-5);
  };
  EXPECT_THAT(thrown_by<MismatchError>([&] { pass_after(world(), 1); }),
              HasSubstr("rank 1 is at step 1 of epoch 0"));
  EXPECT_THAT(thrown_by<MismatchError>([&] { pass_after(world(), 2); }),
              HasSubstr("rank 1 is at step 0 of epoch 1"));
  pass_after(world().duplicate(), 1);
}

TEST(Batches, CountsThatWouldOverflowTheirSumAreRefused) {
  Reducer reducer(world(), {{.shape = {1}}}, {.device = tested_device});
  const auto accumulate = [&] {
    for (int pass = 0; pass < 64; ++pass) {
      reducer.begin({.sample_count = std::int64_t{1} << 36, .sync = false});
      reducer.finish();
    }
  };
  EXPECT_THAT(thrown_by<ArgumentError>(accumulate), HasSubstr("count in larger units"));
}

}  // namespace
}  // namespace cohort::test
