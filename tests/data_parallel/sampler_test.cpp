#include <numeric>

#include <cohort/data_parallel/distributed_sampler.hpp>

#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

using Samples = std::vector<std::int64_t>;

/// The epoch's samples in the order that the group as a whole uses them.
Samples global_order(const Group& group, const DistributedSampler& sampler) {
  Samples order;
  for (std::int64_t step = 0; step < sampler.batch_count(); ++step) {
    std::vector<std::size_t> sizes(group.size());
    all_gather(group, sampler.batch(step).size(), sizes);
    EXPECT_LE(std::ranges::max(sizes) - std::ranges::min(sizes), 1U);
    Samples batch(std::reduce(sizes.begin(), sizes.end()));
    all_gather(group, sampler.batch(step), batch, sizes);
    order.insert(order.end(), batch.begin(), batch.end());
  }
  return order;
}

TEST(Sampler, UsesEverySampleOnceInTheOrderOfASingleRank) {
  const Group alone = world().split(world().rank());
  for (const auto& [count, batch] : {std::pair(101, 10), {3, 7}, {20, 1}, {0, 4}}) {
    Samples all(count);
    std::iota(all.begin(), all.end(), 0);
    const DistributedSampler plain(world(), count, {.batch_size = batch, .shuffle = false});
    EXPECT_EQ(plain.batch_count(), (count + batch - 1) / batch);
    EXPECT_EQ(global_order(world(), plain), all);

    const SamplerOptions options{.batch_size = batch, .seed = 5};
    const Samples order = global_order(world(), DistributedSampler(world(), count, options));
    EXPECT_THAT(order, testing::UnorderedElementsAreArray(all));
    EXPECT_EQ(order, global_order(alone, DistributedSampler(alone, count, options)));
  }
}

TEST(Sampler, ShufflesBySeedAndEpoch) {
  DistributedSampler sampler(world(), 50, {.batch_size = 8, .seed = 1});
  const Samples first = global_order(world(), sampler);
  sampler.set_epoch(1);
  const Samples second = global_order(world(), sampler);
  const Samples other_seed =
      global_order(world(), DistributedSampler(world(), 50, {.batch_size = 8, .seed = 2}));
  EXPECT_NE(second, first);
  EXPECT_NE(other_seed, first);
  EXPECT_NE(other_seed, second);
  sampler.set_epoch(0);
  EXPECT_EQ(global_order(world(), sampler), first);
}

TEST(Sampler, DropLastLeavesOutOnlyAShortBatch) {
  for (const auto& [count, kept] : {std::pair(23, 20), {20, 20}, {5, 5}}) {
    Samples expected = global_order(world(), DistributedSampler(world(), count, {.batch_size = 5}));
    expected.resize(kept);
    DistributedSampler sampler(world(), count, {.batch_size = 5, .drop_last = true});
    EXPECT_EQ(global_order(world(), sampler), expected);
    for (int step = 0; step < kept / 5; ++step) sampler.advance();
    EXPECT_EQ(sampler.epoch(), 1);
    EXPECT_EQ(sampler.position(), 0);
  }
}

TEST(Sampler, RanksMustGoToTheSameEpochAndStep) {
  REQUIRE_RANKS(2);
  DistributedSampler sampler(world(), 50, {.batch_size = 5});
  EXPECT_THAT(thrown_by<MismatchError>([&] { sampler.set_epoch(me()); }),
              testing::HasSubstr("set_epoch(epoch 1)"));
  EXPECT_THAT(thrown_by<MismatchError>([&] { sampler.set_position(me()); }),
              testing::HasSubstr("step 1 of epoch 0"));
  thrown_by<MismatchError>([&] { me() == 0 ? sampler.set_epoch(1) : barrier(world()); });
  EXPECT_EQ(sampler.epoch(), 0);
  EXPECT_EQ(sampler.position(), 0);
  thrown_by<MismatchError>(
      [] { const DistributedSampler other(world(), 5, {.drop_last = me() == 0}); });
}

TEST(Sampler, RefusesBadArguments) {
  thrown_by<ArgumentError>(
      [] { const DistributedSampler sampler(world(), 5, {.batch_size = 8, .drop_last = true}); });
  thrown_by<ArgumentError>([] { const DistributedSampler sampler(world(), 5, {.batch_size = 0}); });
  thrown_by<ArgumentError>([] { DistributedSampler(world(), 5).batch(5); });
  REQUIRE_RANKS(2);
  const auto seed = static_cast<std::uint64_t>(world().rank());
  EXPECT_THAT(thrown_by<MismatchError>(
                  [&] { const DistributedSampler sampler(world(), 5, {.seed = seed}); }),
              testing::HasSubstr("seed 1"));
}

}  // namespace
}  // namespace cohort::test
