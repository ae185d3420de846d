// Shapes that differ between ranks or arrays, and arrays of a list that overlap.

#include <functional>
#include <map>
#include <numeric>

#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

bool is_last() { return me() == world().size() - 1; }

/// One block for each rank, joined along the first dimension.
Shape joined(Shape block) {
  block[0] *= world().size();
  return block;
}

using BlockCollective = std::function<void(const Tensor& one, const Tensor& all)>;

const std::map<std::string, BlockCollective>& block_collectives() {
  using T = const Tensor&;
  static const std::vector<int> twelves(world().size(), 12);
  static const std::map<std::string, BlockCollective> table{
      {"all_gather", [](T one, T all) { all_gather(world(), one, all); }},
      {"all_gather with counts", [](T one, T all) { all_gather(world(), one, all, twelves); }},
      {"gather", [](T one, T all) { gather(world(), one, all, 0); }},
      {"gather with counts", [](T one, T all) { gather(world(), one, all, twelves, 0); }},
      {"scatter", [](T one, T all) { scatter(world(), all, one, 0); }},
      {"scatter with counts", [](T one, T all) { scatter(world(), all, one, twelves, 0); }},
      {"reduce_scatter", [](T one, T all) { reduce_scatter(world(), all, one); }},
      {"reduce_scatter with counts",
       [](T one, T all) { reduce_scatter(world(), all, one, twelves); }}};
  return table;
}

std::map<std::string, BlockCollective> shaped_collectives() {
  using T = const Tensor&;
  const std::vector<int> twelves(world().size(), 12);
  std::map<std::string, BlockCollective> table{
      {"all_reduce", [](T one, T) { all_reduce(world(), one); }},
      {"all_reduce_async", [](T one, T) { all_reduce_async(world(), one).wait(); }},
      {"reduce", [](T one, T) { reduce(world(), one, 0); }},
      {"broadcast", [](T one, T) { broadcast(world(), one, 0); }},
      {"all_reduce_coalesced",
       [](T one, T all) {
         all_reduce_coalesced(world(), {one, all});
       }},
      {"broadcast_coalesced",
       [](T one, T all) {
         broadcast_coalesced(world(), {one, all}, 0);
       }},
      {"all_to_all", [](T, T all) { all_to_all(world(), all, all); }},
      {"all_to_all with counts",
       [twelves](T, T all) { all_to_all(world(), all, all, twelves, twelves); }}};
  table.insert(block_collectives().begin(), block_collectives().end());
  return table;
}

TEST(Shapes, ThatDifferAreRefusedOnAllRanks) {
  REQUIRE_RANKS(2);
  // A flat array between the two must not hide the difference.
  const Shape shape = is_last() ? Shape{4, 3} : me() == 1 ? Shape{12} : Shape{3, 4};
  for (const auto& entry : shaped_collectives()) {
    SCOPED_TRACE(entry.first);
    if (entry.first == "all_to_all with counts" && world().size() > 2) continue;  // Flat waives it.
    const Tensor one = Tensor::full(shape, me());
    const Tensor all = Tensor::full(joined(shape), -1 - me());
    EXPECT_THAT(thrown_by<MismatchError>([&] { entry.second(one, all); }),
                AllOf(HasSubstr(", 3]"), HasSubstr(", 4]"), HasSubstr("The shapes differ")));
    EXPECT_THAT(one.to_vector<int>(), Each(me()));
    EXPECT_THAT(all.to_vector<int>(), Each(-1 - me()));
  }
}

TEST(Shapes, FlatArraysAndExtentsOfOneMeetAny) {
  for (const auto& entry : shaped_collectives()) {
    for (const Shape& odd : {Shape{12}, Shape{12, 1}, Shape{3, 1, 4}}) {
      const Shape shape = is_last() ? odd : Shape{3, 4};
      EXPECT_NO_THROW(entry.second(Tensor::ones(shape), Tensor::ones(joined(shape))))
          << entry.first;
    }
  }
  const Tensor first = Tensor::ones(is_last() ? Shape{6} : Shape{2, 3});
  const Tensor second = Tensor::ones(is_last() ? Shape{2, 2} : Shape{4});
  all_reduce_coalesced(world(), {first, second});
  EXPECT_THAT(second.to_vector<int>(), Each(world().size()));
}

TEST(Shapes, ABlockMustFitTheArrayOfAllBlocks) {
  const int size = world().size();
  for (const auto& entry : block_collectives()) {
    SCOPED_TRACE(entry.first);
    for (const Shape& fitting : {Shape{size, 3, 4}, Shape{size, 12}, Shape{12 * size}}) {
      EXPECT_NO_THROW(entry.second(Tensor::ones({3, 4}), Tensor::ones(fitting)));
    }
    EXPECT_THAT(thrown_by<Error>([&] {
                  entry.second(Tensor::ones({3, 4}), Tensor::ones({size, 4, 3}));
                }),
                HasSubstr("whose blocks differ in shape"));
  }
  EXPECT_THAT(thrown_by<ArgumentError>([&] {
                all_to_all(world(), Tensor::ones({size, 3, 4}), Tensor::ones({size, 4, 3}));
              }),
              HasSubstr("whose blocks differ in shape"));
}

TEST(Shapes, AFlatArrayWithCountsTakesBlocksOfAnyShapes) {
  const Tensor part = Tensor::full({2, 2 + me()}, me());
  std::vector<int> counts(world().size());
  for (int rank = 0; rank < world().size(); ++rank) counts[rank] = 2 * (2 + rank);
  std::vector<float> all(std::reduce(counts.begin(), counts.end()));
  gather(world(), part, all, counts, 0);
  scatter(world(), all, part, counts, 0);
  all_gather(world(), part, all, counts);
  EXPECT_EQ(all.back(), world().size() - 1);
}

TEST(Shapes, OfASendAndItsReceiveAreCompared) {
  REQUIRE_RANKS(2);
  for (const int rows : {3, 30000}) {
    const Tensor sent = Tensor::ones({rows, 4});
    if (me() == 0) {
      const auto attempt = [&] { send(world(), sent, 1); };
      rows == 3 ? attempt() : static_cast<void>(thrown_by<MismatchError>(attempt));
      attempt();
      send(world(), Tensor::ones({4 * rows}), 1);
    } else if (me() == 1) {
      const Tensor transposed = Tensor::zeros({4, rows});
      EXPECT_THAT(
          thrown_by<MismatchError>([&] { recv(world(), transposed, 0); }),
          AllOf(HasSubstr(to_string(sent.shape())), HasSubstr(to_string(transposed.shape()))));
      EXPECT_EQ(transposed.to_vector<int>().front(), 0);
      recv(world(), Tensor::zeros({1, 4 * rows}), 0);
      recv(world(), transposed, 0);
      EXPECT_EQ(transposed.to_vector<int>().back(), 1);
    }
  }
}

TEST(Overlaps, EachElementIsReducedOnce) {
  const auto size = static_cast<float>(world().size());
  for (const int count : {12, 1 << 18}) {
    std::vector<float> tied(count, 1);
    const std::span middle = std::span(tied).subspan(2, count - 4);
    const View transposed(tied.data(), {2, count / 2}, {1, 2});
    all_reduce_coalesced(world(), {middle, tied, transposed, tied});
    EXPECT_EQ(std::ranges::count(tied, size), count);
  }
  std::vector<float> matrix{1, 2, 3, 4};
  all_reduce_coalesced(world(), {View(&matrix[0], {2}, {2}), View(&matrix[1], {2}, {2})});
  EXPECT_THAT(matrix, ElementsAre(size, 2 * size, 3 * size, 4 * size));
}

TEST(Overlaps, AreRefusedIfNoResultCouldBeRight) {
  std::vector<float> first(4, 1);
  std::vector<float> second(4, 1);
  const View bits(first.data(), Layout(DType::int32, {4}));
  EXPECT_THAT(thrown_by<ArgumentError>([&] {
                all_reduce_coalesced(world(), {first, bits});
              }),
              HasSubstr("array 1 is int32[4] and overlaps array 0"));
  REQUIRE_RANKS(2);
  EXPECT_THAT(thrown_by<MismatchError>([&] {
                all_reduce_coalesced(world(), {first, is_last() ? first : second});
              }),
              HasSubstr("array 1: float32[4] at byte 0 of array 0"));
  EXPECT_THAT(first, Each(1));
}

TEST(Overlaps, ABroadcastRefusesTwoValuesForOnePlace) {
  REQUIRE_RANKS(2);
  std::vector<float> first(4, me() == 0 ? 1 : -1);
  std::vector<float> second(4, me() == 0 ? 2 : -1);
  const auto broadcast_tied_on = [&](bool tied) {
    broadcast_coalesced(world(), {first, tied ? first : second}, 0);
  };
  EXPECT_THAT(thrown_by<Error>([&] { broadcast_tied_on(is_last()); }),
              HasSubstr("arrays 0 and 1 share memory on rank"));
  EXPECT_THAT(first, Each(me() == 0 ? 1 : -1));

  broadcast_tied_on(me() == 0);
  EXPECT_THAT(second, Each(me() == 0 ? 2 : 1));
  first = second = std::vector<float>(4, me() == 0 ? 3 : -1);
  broadcast_tied_on(is_last());
  EXPECT_THAT(first, Each(3));
}

TEST(Overlaps, ABroadcastComparesJustTheSharedElements) {
  REQUIRE_RANKS(2);
  std::vector<float> whole{1, 2, 2, 4};
  std::vector<float> tail{2, 4};
  if (me() != 0) whole = {0, 0, 0, 0};
  broadcast_coalesced(world(), {whole, is_last() ? std::span(whole).last(2) : std::span(tail)}, 0);
  EXPECT_THAT(whole, ElementsAre(1, 2, 2, 4));

  const View matrix(whole.data(), {2, 2});
  const View twin = is_last() ? View(whole.data(), {2, 2}, {1, 2}) : matrix;
  broadcast_coalesced(world(), {matrix, twin}, 0);
  whole[1] = 3;  // The matrix no longer equals its transpose.
  EXPECT_THAT(thrown_by<Error>([&] {
                broadcast_coalesced(world(), {matrix, twin}, 0);
              }),
              HasSubstr("different values on the root"));
}

TEST(Lists, SayWhichArrayIsRefused) {
  float value = 0;
  const std::vector<View> views{as_view(value), View(&value, {2}, {0})};
  EXPECT_THAT(thrown_by<ArgumentError>([&] { all_reduce_coalesced(world(), views); }),
              HasSubstr("array 1 of the list"));
}

}  // namespace
}  // namespace cohort::test
