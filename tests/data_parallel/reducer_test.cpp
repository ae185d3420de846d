// The reducer on plain arrays, with no autograd.

#include <cohort/data_parallel/reducer.hpp>

#include "data_parallel/reducer/bucket_plan.hpp"
#include "support/mpi_test.hpp"
#include "support/placement.hpp"

namespace cohort::test {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using Indices = std::vector<std::size_t>;

int ranks() { return world().size(); }

Reducer make_reducer(std::size_t bucket_bytes = 800) {
  return {world(),
          {{"a", DType::float64, {100}},
           {"b", DType::float64, {50}},
           {"c", DType::float64, {50}},
           {"d", DType::float64, {100}}},
          {.bucket_bytes = bucket_bytes, .device = tested_device}};
}

std::vector<Indices> buckets_of(const Reducer& reducer) {
  std::vector<Indices> buckets;
  for (const BucketInfo& bucket : reducer.statistics().buckets) buckets.push_back(bucket.gradients);
  return buckets;
}

void submit(Reducer& reducer, std::size_t index, double value) {
  const std::vector<double> values(reducer.gradient(index).numel(), value);
  reducer.submit(index, placed(Tensor::from(values)).view());
}

void expect_gradient(const Reducer& reducer, std::size_t index, double value) {
  EXPECT_TRUE(reducer.has_gradient(index));
  EXPECT_THAT(reducer.gradient(index).to_vector<double>(), Each(DoubleNear(value, 1e-12))) << index;
}

TEST(Reducer, WeighsAndAccumulatesSixteenBits) {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    for (const CommunicationHook& hook :
         {CommunicationHook(), CommunicationHook(float16_compression)}) {
      Reducer reducer(world(), {{"a", dtype, {40000}}}, {.hook = hook, .device = tested_device});
      for (const int count : {1, 3}) {
        reducer.begin({.sample_count = count, .sync = count == 3});
        reducer.submit(0, placed(Tensor::full({40000}, 4 * count + me(), dtype)).view());
        reducer.finish();
      }
      EXPECT_THAT(reducer.gradient(0).to_vector<double>(), Each(DoubleNear(10 + mean_rank(), 0.1)));
    }
  }
}

TEST(Reducer, ARanksShareDoesNotUnderflowAFloat16Gradient) {
  constexpr double least = 0x1p-24;
  Reducer reducer(world(), {{"a", DType::float16, {4}}}, {.device = tested_device});
  reducer.begin({.sample_count = 1});
  reducer.submit(0, placed(Tensor::full({4}, least, DType::float16)).view());
  reducer.finish();
  expect_gradient(reducer, 0, least);
}

TEST(BucketPlan, KeepsDtypesApartAndOrdersBucketsByWhenTheyFill) {
  const std::vector<GradientInfo> gradients{{"", DType::float32, {4}},  {"", DType::float64, {1}},
                                            {"", DType::float32, {30}}, {"", DType::float32, {0}},
                                            {"", DType::float32, {5}},  {"", DType::float64, {1}}};
  const auto plan = detail::data_parallel::plan_buckets(
      gradients, Indices{0, 1, 4, 3, 2, 5}, {.bucket_bytes = 100, .first_bucket_bytes = 10}, 3);
  ASSERT_EQ(plan.buckets.size(), 3U);
  EXPECT_THAT(plan.buckets[0].members, ElementsAre(0));
  EXPECT_THAT(plan.buckets[1].members, ElementsAre(2, 3, 4));
  EXPECT_THAT(plan.buckets[2].members, ElementsAre(1, 5));
  EXPECT_THAT(plan.offset_of, ElementsAre(0, 256, 64, 192, 192, 320));
  EXPECT_EQ(plan.bytes, 384U);

  const auto on_gpus = detail::data_parallel::plan_buckets(
      gradients, Indices{0, 1, 4, 3, 2, 5},
      {.bucket_bytes = 100, .first_bucket_bytes = 10, .device = Device::cuda}, 3);
  EXPECT_THAT(on_gpus.offset_of, ElementsAre(0, 384, 192, 320, 320, 448));
  EXPECT_EQ(on_gpus.bytes, 576U);
}

TEST(Reducer, StartsBucketsInOrderAsTheyFill) {
  Reducer reducer = make_reducer();
  EXPECT_THAT(buckets_of(reducer), ElementsAre(Indices{3}, Indices{1, 2}, Indices{0}));
  reducer.begin();
  submit(reducer, 0, me());
  EXPECT_EQ(reducer.buckets_started(), 0U);
  submit(reducer, 3, 3 * me());
  all_reduce(world(), placed(Tensor::ones({1})));  // On GPUs, a bucket waits for all to have begun.
  EXPECT_EQ(reducer.buckets_started(), 1U);
  submit(reducer, 1, 1);
  submit(reducer, 2, 2);
  EXPECT_EQ(reducer.buckets_started(), 3U);
  reducer.finish();
  expect_gradient(reducer, 0, mean_rank());
  expect_gradient(reducer, 3, 3 * mean_rank());
}

TEST(Reducer, LaysBucketsOutOnceInRankZerosOrder) {
  Reducer reducer = make_reducer();
  const Tensor handle = reducer.gradient(0);
  for (const Indices& order :
       {me() == 0 ? Indices{0, 1, 3, 2} : Indices{2, 3, 1, 0}, Indices{3, 2, 1, 0}}) {
    reducer.clear();
    reducer.begin();
    for (const std::size_t index : order) submit(reducer, index, static_cast<double>(index) + me());
    reducer.finish();
    EXPECT_THAT(buckets_of(reducer), ElementsAre(Indices{0}, Indices{1, 3}, Indices{2}));
    for (const std::size_t index : order)
      expect_gradient(reducer, index, static_cast<double>(index) + mean_rank());
    EXPECT_EQ(handle.view().data(), reducer.gradient(0).view().data());
  }
}

TEST(Reducer, WeighsRanksAndPassesByTheirSamples) {
  Reducer reducer = make_reducer();
  double total = 0;
  double samples = 0;
  for (int pass = 0; pass < 3; ++pass) {
    const auto count_of = [pass](int rank) { return (rank + pass) % 3; };
    reducer.begin({.sample_count = count_of(me()), .sync = pass == 2});
    submit(reducer, 0, count_of(me()) == 0 ? std::nan("") : me() + 10 * pass);
    reducer.finish();
    for (int rank = 0; rank < ranks(); ++rank) {
      total += count_of(rank) * (rank + 10 * pass);
      samples += count_of(rank);
    }
  }
  expect_gradient(reducer, 0, total / samples);
  EXPECT_FALSE(reducer.has_gradient(1));
}

TEST(Reducer, TakesGradientsComputedInPlace) {
  Reducer reducer = make_reducer();
  for (const bool first : {true, false}) {
    reducer.begin();
    EXPECT_EQ(reducer.accepts_in_place(1), first);
    if (first) {
      reducer.gradient(1).fill(me());
      reducer.submit(1, reducer.gradient(1).view());
    } else {
      EXPECT_THAT(thrown_by<StateError>([&] { reducer.submit(1, reducer.gradient(1).view()); }),
                  HasSubstr("clear()"));
    }
    reducer.finish();
    expect_gradient(reducer, 1, mean_rank());
  }
}

TEST(Reducer, RefusesMisuse) {
  Reducer reducer = make_reducer();
  EXPECT_THAT(thrown_by<StateError>([&] { reducer.finish(); }), HasSubstr("begin()"));
  thrown_by<ArgumentError>([&] { reducer.begin({.sample_count = -1}); });
  reducer.begin();
  const std::vector<float> wrong(100);
  EXPECT_THAT(thrown_by<ArgumentError>([&] { reducer.submit(0, as_view(wrong)); }),
              HasSubstr("'a' is float64[100]"));
  thrown_by<ArgumentError>([&] { reducer.submit(4, as_view(wrong)); });
  submit(reducer, 0, 1);
  EXPECT_THAT(thrown_by<StateError>([&] { submit(reducer, 0, 1); }), HasSubstr("already"));
  reducer.finish();
  expect_gradient(reducer, 0, 1);
  thrown_by<ArgumentError>([] { const Reducer refused(world(), {{"n", DType::int32, {1}}}); });
}

TEST(Reducer, AFailureOrDisagreementReachesAllAndTheNextPassWorks) {
  REQUIRE_RANKS(2);
  Reducer reducer = make_reducer();
  reducer.begin();
  submit(reducer, 3, 1);
  if (me() == 1) {
    reducer.fail(std::make_exception_ptr(std::runtime_error("the adjoint diverged")));
  } else {
    EXPECT_THAT(thrown_by<RemoteError>([&] { reducer.finish(); }),
                HasSubstr("rank 1 failed: the adjoint diverged"));
  }
  EXPECT_FALSE(reducer.has_gradient(3));
  barrier(world());

  reducer.begin({.sample_count = me() == 0 ? std::optional<std::int64_t>(5) : std::nullopt});
  EXPECT_THAT(thrown_by<MismatchError>([&] { reducer.finish(); }),
              HasSubstr("without a sample count"));

  reducer.begin();
  submit(reducer, 3, me());
  reducer.finish();
  expect_gradient(reducer, 3, mean_rank());
}

}  // namespace
}  // namespace cohort::test
