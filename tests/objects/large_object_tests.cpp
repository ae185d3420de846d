// Objects past 2 GiB, where an MPI count overflows. Run on 2 ranks, with 12 GiB of memory free.

#include <cohort/comm/objects.hpp>

#include "support/mpi_test.hpp"

namespace {

using namespace cohort;
using test::world;
using Words = std::vector<std::uint64_t>;

constexpr std::size_t two_gib = (std::size_t{2} << 30) / sizeof(std::uint64_t);

// Each word depends on its place, so that a piece in the wrong place shows.
Words pattern(std::size_t length, std::uint64_t seed) {
  Words words(length);
  std::uint64_t* const data = words.data();
  for (std::size_t i = 0; i < length; ++i) data[i] = i + seed;
  return words;
}

bool is_pattern(const Words& words, std::size_t length, std::uint64_t seed) {
  const std::uint64_t* const data = words.data();
  std::size_t i = 0;
  for (const std::size_t size = words.size(); i < size && data[i] == i + seed;) ++i;
  return i == length && words.size() == length;
}

TEST(LargeObjects, OneArrayIsBroadcast) {
  Words words = pattern(world().rank() == 0 ? two_gib + 5 : 0, 1);
  broadcast_object(world(), words, 0);
  EXPECT_TRUE(is_pattern(words, two_gib + 5, 1));
}

TEST(LargeObjects, TheTotalOfAGatherIsLarge) {
  const std::size_t length = two_gib / world().size() + 5;
  const std::vector<Words> all = gather_object(world(), pattern(length, world().rank()), 0);
  EXPECT_EQ(std::ssize(all), world().rank() == 0 ? world().size() : 0);
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    EXPECT_TRUE(is_pattern(all[rank], length, rank));
  }
}

TEST(LargeObjects, ManySmallArraysAreSent) {
  REQUIRE_RANKS(2);
  constexpr std::size_t row = 2048;  // Short enough to stay in the stream.
  constexpr std::size_t rows = two_gib / row + 1;
  if (world().rank() == 0) {
    std::vector<Words> table(rows);
    for (std::size_t i = 0; i < rows; ++i) table[i] = pattern(row, i);
    send_object(world(), table, 1);
  } else if (world().rank() == 1) {
    const auto table = recv_object<std::vector<Words>>(world(), 0);
    ASSERT_EQ(table.size(), rows);
    for (std::size_t i = 0; i < rows; ++i) ASSERT_TRUE(is_pattern(table[i], row, i));
  }
}

}  // namespace
