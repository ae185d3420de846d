#include <Eigen/Core>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "core/os/hash.hpp"
#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

using testing::Each;
using testing::ElementsAre;

int ranks() { return world().size(); }

/// The sum of rank + 1 over the ranks.
int triangle() { return ranks() * (ranks() + 1) / 2; }

/// Values whose sum depends on the order of the additions.
std::vector<float> awkward(std::size_t count, int rank) {
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i)
    values[i] = std::sin(static_cast<float>(i * 7 + rank * 131)) * 1e3F;
  return values;
}

bool same_everywhere(const std::vector<float>& values) {
  detail::Hash hash;
  for (const float value : values) hash.add(std::bit_cast<std::uint32_t>(value));
  std::uint64_t roots = hash.value();
  broadcast(world(), roots, 0);
  return roots == hash.value();
}

template <class Array>
concept ReducibleLater = requires(Array&& array) {
  all_reduce_async(world(), std::forward<Array>(array));
};
template <class Array>
concept ReducibleNow = requires(Array&& array) {
  all_reduce(world(), std::forward<Array>(array));
};
template <class List>
concept BroadcastableLater = requires(List&& list) {
  broadcast_coalesced_async(world(), std::forward<List>(list), 0);
};

static_assert(ReducibleLater<std::vector<float>&> && ReducibleLater<View> &&
              ReducibleLater<std::span<float>> && ReducibleLater<Tensor&> &&
              ReducibleLater<Eigen::MatrixXd::ColXpr> && ReducibleLater<double&>);
static_assert(!ReducibleLater<std::vector<float>> && !ReducibleLater<Tensor> &&
              !ReducibleLater<double> && !ReducibleLater<Eigen::MatrixXd>);
static_assert(!ReducibleNow<const std::vector<float>&> && !ReducibleNow<ConstView> &&
              !ReducibleNow<double> && !ReducibleNow<float*&> && ReducibleNow<Tensor>);
template <class... Ints>
concept CountsInBraces = requires(void take(const Counts&), Ints... counts) {
  take({counts...});
};
static_assert(CountsInBraces<int> && CountsInBraces<int, int> && CountsInBraces<int, std::size_t> &&
              !std::convertible_to<int, Counts>);
static_assert(BroadcastableLater<std::vector<View>> &&
              BroadcastableLater<std::vector<std::vector<int>>&> &&
              !BroadcastableLater<std::vector<std::vector<int>>>);

TEST(Arguments, ScalarsRangesAndTensors) {
  double scalar = me() + 1;
  std::array<int, 2> array{me() + 1, 1};
  short c_array[2] = {1, 2};  // NOLINT(modernize-avoid-c-arrays)
  const Tensor tensor = Tensor::full({2, 2}, me() + 1);
  all_reduce(world(), scalar);
  all_reduce(world(), array);
  all_reduce(world(), c_array, ReduceOp::max);
  all_reduce(world(), tensor);
  EXPECT_EQ(scalar, triangle());
  EXPECT_THAT(array, ElementsAre(triangle(), ranks()));
  EXPECT_THAT(c_array, ElementsAre(1, 2));
  EXPECT_THAT(tensor.to_vector<int>(), Each(triangle()));
}

TEST(Arguments, AColumnOnOneRankMeetsAVectorOnAnother) {
  const std::size_t rows = 2;
  const unsigned columns = 3;
  std::vector<int> matrix(rows * columns, me() + 1);
  const View column(matrix.data() + 2, {rows}, {columns});
  all_reduce(world(), me() == 0 ? column : View(matrix.data(), {rows}));
  const int all = triangle();
  const int own = me() + 1;
  if (me() == 0) EXPECT_THAT(matrix, ElementsAre(1, 1, all, 1, 1, all));
  if (me() != 0) EXPECT_THAT(matrix, ElementsAre(all, all, own, own, own, own));
}

TEST(Arguments, EigenMatricesOfEitherOrderMeetElementByElement) {
  Eigen::MatrixXd by_column(2, 3);
  by_column << 1, 2, 3, 4, 5, 6;
  Eigen::Matrix<double, 2, 3, Eigen::RowMajor> by_row = by_column;
  const Eigen::MatrixXd expected = by_column * ranks();
  me() % 2 == 0 ? all_reduce(world(), by_column) : all_reduce(world(), by_row);
  EXPECT_TRUE(expected == (me() % 2 == 0 ? by_column : Eigen::MatrixXd(by_row)));

  Eigen::MatrixXi matrix = Eigen::MatrixXi::Ones(3, 3);
  all_reduce(world(), matrix.row(1));
  EXPECT_EQ(matrix.row(1).sum(), 3 * ranks());
  EXPECT_EQ(matrix.sum(), 3 * ranks() + 6);
}

namespace solver {
struct Field {
  std::vector<float> cells;
};
View as_view(Field& field) { return cohort::as_view(field.cells); }
}  // namespace solver

TEST(Arguments, AUsersTypeWithAsView) {
  solver::Field field{{1, 2}};
  all_reduce(world(), field);
  EXPECT_THAT(field.cells, ElementsAre(ranks(), 2 * ranks()));
}

TEST(Arguments, OnlyWrittenTensorsGetANewVersion) {
  const Tensor input = Tensor::ones({1});
  const Tensor output = Tensor::zeros({ranks()});
  const auto read = input.storage()->version();
  const auto written = output.storage()->version();
  all_gather(world(), input, output);
  EXPECT_EQ(input.storage()->version(), read);
  EXPECT_GT(output.storage()->version(), written);
}

TEST(AllReduce, EveryRankAndEveryFormGivesTheSameBits) {
  for (const std::size_t count : {7, 3000, 1500001}) {
    std::vector<float> blocking = awkward(count, me());
    std::vector<float> later = blocking;
    const Tensor shared = allocate_shared(world(), {count});
    shared.copy_from(blocking);
    all_reduce(world(), blocking);
    all_reduce_async(world(), later).wait();
    all_reduce(world(), shared);
    EXPECT_TRUE(same_everywhere(blocking));
    EXPECT_TRUE(later == blocking);
    EXPECT_TRUE(shared.to_vector<float>() == blocking);

    double last = 0;
    for (int rank = 0; rank < ranks(); ++rank)
      last += std::sin(static_cast<float>((count - 1) * 7 + rank * 131)) * 1e3;
    EXPECT_NEAR(blocking.back(), last, 1e-2);
  }
}

TEST(AllReduce, NarrowTypesAreAveragedWithoutOverflow) {
  for (const std::size_t count : {1, 1100000}) {
    std::vector<Float16> halves(count, Float16(60000));
    std::vector<std::int8_t> bytes(count, -100);
    all_reduce(world(), halves, ReduceOp::average);
    all_reduce(world(), bytes, ReduceOp::average);
    EXPECT_EQ(std::ranges::count(halves, 60000.0F), std::ssize(halves));
    EXPECT_EQ(std::ranges::count(bytes, -100), std::ssize(bytes));
  }
}

TEST(AllReduce, ANanOnAnyRankWinsMinAndMax) {
  for (const ReduceOp op : {ReduceOp::min, ReduceOp::max}) {
    std::vector<double> values(ranks(), 1);
    values[me()] = std::numeric_limits<double>::quiet_NaN();
    all_reduce(world(), values, op);
    EXPECT_THAT(values, Each(testing::IsNan()));
  }
}

TEST(Reductions, SpanSeveralWindows) {
  const std::size_t each = 1200007;
  std::vector<float> data(each * 2, static_cast<float>(me() + 1));
  reduce(world(), data, ranks() - 1);
  EXPECT_EQ(std::ranges::count(data, me() == ranks() - 1 ? triangle() : me() + 1),
            std::ssize(data));

  std::vector<std::size_t> counts(ranks(), 1);
  counts.front() = each;
  const std::vector<BFloat16> input(each + ranks() - 1, BFloat16(static_cast<float>(me() + 1)));
  std::vector<BFloat16> output(counts[me()]);
  reduce_scatter(world(), input, output, counts);
  EXPECT_EQ(std::ranges::count(output, static_cast<float>(triangle())), std::ssize(output));
}

TEST(InPlace, TheOwnBlockMayBeTheOtherArray) {
  for (const int each : {2, 40000}) {
    std::vector<int> all(static_cast<std::size_t>(each) * ranks(), -1);
    const auto block = [&](int rank) {
      return std::span(all).subspan(static_cast<std::size_t>(rank) * each, each);
    };
    const auto blocks_hold = [&](auto value_of) {
      for (int rank = 0; rank < ranks(); ++rank)
        EXPECT_EQ(std::ranges::count(block(rank), value_of(rank)), each);
    };
    std::ranges::fill(block(me()), me());
    all_gather(world(), block(me()), all);
    blocks_hold([](int rank) { return rank; });

    all_to_all(world(), all, all);
    blocks_hold([](int /*rank*/) { return me(); });

    // The input is not the rank's own block, so it has to be copied first.
    all_gather(world(), block(0), all);
    blocks_hold([](int rank) { return rank; });

    reduce_scatter(world(), all, block(me()));
    blocks_hold([](int rank) { return rank == me() ? rank * ranks() : rank; });
  }
}

TEST(BroadcastCoalesced, MixedArraysThroughATwentyByteBucket) {
  const int root = ranks() - 1;
  std::vector<double> larger_than_a_bucket(100, me());
  std::vector<std::int8_t> odd(3, static_cast<std::int8_t>(me()));
  std::vector<float> empty;
  const Tensor tensor = Tensor::full({2, 3}, me(), DType::float16);
  int scalar = me();
  broadcast_coalesced(world(), {odd, empty, larger_than_a_bucket, tensor, scalar}, root,
                      {.bucket_bytes = 20});
  EXPECT_THAT(larger_than_a_bucket, Each(root));
  EXPECT_THAT(odd, Each(root));
  EXPECT_THAT(tensor.to_vector<int>(), Each(root));
  EXPECT_EQ(scalar, root);

  broadcast_coalesced(world(), std::vector<View>{}, root);
  broadcast_coalesced(world(), {}, root);
}

TEST(AllocateShared, GivesEachRankZerosOfItsOwn) {
  const Tensor tensor = allocate_shared(world(), {3, 5000}, DType::float64);
  EXPECT_EQ(tensor.shape(), Shape(3, 5000));
  EXPECT_EQ(std::ranges::count(tensor.to_vector<double>(), 0), tensor.numel());
  barrier(world());
  tensor.fill(me() + 1);
  barrier(world());
  EXPECT_EQ(std::ranges::count(tensor.to_vector<double>(), me() + 1), tensor.numel());
  EXPECT_EQ(allocate_shared(world(), {0}).numel(), 0);
}

TEST(AllocateShared, WorksInPartsInOtherGroupsAndBesideOrdinaryMemory) {
  const int count = 50000;
  const Tensor shared = allocate_shared(world(), {2 * count}, DType::int32);
  auto* const data = static_cast<int*>(shared.mutable_view().data());
  const std::span part(data + std::ptrdiff_t{7} * me(), count);
  std::ranges::fill(part, me() + 1);
  all_reduce(world().split(0, -me()), part);
  EXPECT_EQ(std::ranges::count(part, triangle()), count);
  EXPECT_EQ(part.data()[count], 0);

  std::vector<int> ordinary(count, triangle());
  const std::span mixed = me() == 0 ? std::span(ordinary) : part;
  reduce(world(), mixed, ranks() - 1, ReduceOp::average);
  all_reduce(world(), mixed);
  EXPECT_EQ(std::ranges::count(mixed, triangle() * ranks()), count);
}

TEST(Memory, ScratchDoesNotGrowWithTheMessage) {
  std::vector<float> data(std::size_t{6} << 20, 1);
  std::vector<float> share(data.size() / ranks());
  const auto whole = std::span(data).first(share.size() * ranks());
  release_cached_memory();
  all_reduce(world(), data);
  reduce(world(), data, 0);
  broadcast(world(), data, 0);
  reduce_scatter(world(), whole, share);
  all_gather(world(), share, whole);
  EXPECT_LT(memory_statistics().bytes_cached, std::size_t{12} << 20);
}

}  // namespace
}  // namespace cohort::test
