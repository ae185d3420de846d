#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "serial/round_trip.hpp"
#include "serial/samples.hpp"

namespace {

using namespace cohort;
using Tree = samples::Tree<samples::Label>;

Tree arbitrary_tree(std::size_t longest) {
  std::mt19937_64 random(*rc::gen::resize(100, rc::gen::arbitrary<std::uint64_t>()));
  return samples::random_tree<samples::Label>(random, longest);
}

TEST(Property, StandardTypesSurviveARoundTrip) {
  using Row = std::tuple<std::int64_t, std::string, std::vector<bool>, std::set<char>>;
  using Table = std::map<std::string, std::deque<Row>>;
  EXPECT_TRUE(rc::check([] {
    const auto table = *rc::gen::scale(0.1, rc::gen::arbitrary<Table>());
    RC_ASSERT(round_trip(table) == table);
  }));
}

TEST(Property, PayloadsDecodeAlikeInPlaceAndFlattened) {
  EXPECT_TRUE(rc::check([] {
    const Tree tree = arbitrary_tree(40'000);
    RC_ASSERT(round_trip(tree) == tree);
    detail::ObjectWriter out;
    out.put_object(tree);
    Tree copy = arbitrary_tree(4);
    detail::ObjectReader("test", out.stream(), out.payloads()).get_object(copy);
    RC_ASSERT(copy == tree);
  }));
}

TEST(Property, EveryTruncationIsRejected) {
  EXPECT_TRUE(rc::check([] {
    std::vector<std::byte> bytes = serial::encode(arbitrary_tree(8));
    bytes.resize(*rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, bytes.size())));
    RC_ASSERT_THROWS_AS(serial::decode<Tree>(bytes), DecodeError);
  }));
}

TEST(Property, CorruptBytesAreRejectedOrGiveAValidObject) {
  int rejected = 0;
  EXPECT_TRUE(rc::check([&] {
    std::vector<std::byte> bytes = serial::encode(arbitrary_tree(8));
    const auto place = rc::gen::inRange(sizeof(std::uint64_t), bytes.size());
    for (int left = *rc::gen::inRange(1, 5); left > 0; --left) {
      bytes[*rc::gen::resize(100, place)] = std::byte{*rc::gen::arbitrary<std::uint8_t>()};
    }
    std::vector<std::byte> again;
    try {
      again = serial::encode(serial::decode<Tree>(bytes));
    } catch (const DecodeError&) {
      ++rejected;
      return;
    }
    RC_ASSERT(serial::encode(serial::decode<Tree>(again)) == again);
  }));
  EXPECT_GT(rejected, 0);
}

}  // namespace
