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

TEST(Sampler, ALargeDataSetIsAlsoUsedOnceInTheOrderOfASingleRank) {
  const Group alone = world().split(world().rank());
  for (const std::int64_t count : {65'537, 131'072}) {
    const SamplerOptions options{.batch_size = 9'001, .seed = 5};
    DistributedSampler sampler(world(), count, options);
    Samples order = global_order(world(), sampler);
    EXPECT_TRUE(order == global_order(alone, DistributedSampler(alone, count, options)));
    sampler.set_epoch(1);
    EXPECT_FALSE(order == global_order(world(), sampler));

    // About half of all neighbours ascend, and the first half of the epoch has half the low
    // samples.
    double ascents = 0;
    double low = 0;
    for (std::int64_t i = 0; i < count / 2; ++i) {
      ascents += order[i] < order[i + 1] ? 1 : 0;
      low += order[i] < count / 2 ? 1 : 0;
    }
    EXPECT_NEAR(ascents / static_cast<double>(count), 0.25, 0.005);
    EXPECT_NEAR(low / static_cast<double>(count), 0.25, 0.005);

    Samples all(count);
    std::iota(all.begin(), all.end(), 0);
    std::ranges::sort(order);
    EXPECT_TRUE(order == all);
  }
}

TEST(Sampler, NeedsNoMemoryForOtherSamplesAndKeepsEarlierShares) {
  constexpr std::int64_t count = 4'000'000'000'000'000'000;
  const DistributedSampler plain(world(), count, {.batch_size = world().size(), .shuffle = false});
  const std::span<const std::int64_t> first = plain.batch(0);
  for (std::int64_t step = 1; step < 2000; ++step)
    ASSERT_THAT(plain.batch(step), testing::ElementsAre(step * world().size() + me()));
  EXPECT_EQ(first.data(), plain.batch(0).data());
  EXPECT_THAT(first, testing::ElementsAre(me()));

  // Checkpoints rely on this order.
  const DistributedSampler shuffled(world().split(me()), count, {.batch_size = 3, .seed = 7});
  EXPECT_THAT(shuffled.batch(0),
              testing::ElementsAre(2803888562362977324, 3783422326164139901, 870105449516283811));
  EXPECT_EQ(shuffled.batch(shuffled.batch_count() - 1).size(), 1U);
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
