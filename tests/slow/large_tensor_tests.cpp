// Arrays of more than 2^31 elements, where an MPI count overflows. Needs 2 ranks and 13 GiB.

#include <algorithm>
#include <span>
#include <vector>

#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

using Bytes = std::span<std::uint8_t>;

constexpr std::size_t many = (std::size_t{1} << 31) + 12'345;
constexpr std::size_t few = 1001;

/// Calls `visit` with each byte and its value in a pattern: `factor` times a number that depends
/// on all bits of the position, so that a piece in the wrong place shows.
template <class Visit>
void visit_pattern(Bytes bytes, int factor, Visit visit) {
  constexpr std::size_t stretch = 4096;
  for (std::size_t start = 0; start < bytes.size(); start += stretch) {
    const auto base = static_cast<std::uint8_t>((start * 0x9e3779b97f4a7c15) >> 56);
    const Bytes part = bytes.subspan(start, std::min(stretch, bytes.size() - start));
    for (unsigned i = 0; i < part.size(); ++i) {
      visit(part[i], static_cast<std::uint8_t>((base + i) * factor));
    }
  }
}

void fill(Bytes bytes, int factor) {
  visit_pattern(bytes, factor, [](std::uint8_t& byte, std::uint8_t value) { byte = value; });
}

bool has_pattern(Bytes bytes, int factor) {
  std::uint8_t difference = 0;
  visit_pattern(bytes, factor,
                [&](std::uint8_t byte, std::uint8_t value) { difference |= byte ^ value; });
  return difference == 0;
}

class LargeTensors : public testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(world().size(), 2); }

  static int factor_of(int rank) { return rank + 1; }

  Bytes zeros(std::size_t count) { return arrays_.emplace_back(count); }

  Bytes my_pattern() {
    const Bytes bytes = zeros(many);
    fill(bytes, factor_of(rank));
    return bytes;
  }

  const int rank = world().rank();
  const int other = 1 - rank;

 private:
  std::vector<std::vector<std::uint8_t>> arrays_;
};

TEST_F(LargeTensors, AllReduce) {
  const Bytes data = my_pattern();
  all_reduce(world(), data);
  EXPECT_TRUE(has_pattern(data, factor_of(0) + factor_of(1)));
}

TEST_F(LargeTensors, Broadcast) {
  const Bytes data = my_pattern();
  broadcast(world(), data, 1);
  EXPECT_TRUE(has_pattern(data, factor_of(1)));
}

TEST_F(LargeTensors, AllGather) {
  const Bytes output = zeros(2 * many);
  all_gather(world(), my_pattern(), output);
  EXPECT_TRUE(has_pattern(output.first(many), factor_of(0)));
  EXPECT_TRUE(has_pattern(output.last(many), factor_of(1)));
}

// On rank 1 the small block comes second, so an offset is past 2^31 as well as a count.
TEST_F(LargeTensors, AllToAll) {
  const Counts counts = rank == 0 ? Counts{few, many} : Counts{many, few};
  const auto block = [&](Bytes all, int peer) {
    return peer == 0 ? all.first(counts.values[0]) : all.last(counts.values[1]);
  };
  const Bytes input = zeros(many + few);
  const Bytes output = zeros(many + few);
  fill(block(input, other), factor_of(rank));
  fill(block(input, rank), 7);
  all_to_all(world(), input, output, counts, counts);
  EXPECT_TRUE(has_pattern(block(output, other), factor_of(other)));
  EXPECT_TRUE(has_pattern(block(output, rank), 7));
}

TEST_F(LargeTensors, SendAndRecv) {
  const Bytes data = my_pattern();
  if (rank == 0) {
    send(world(), data, 1);
  } else {
    recv(world(), data, 0);
  }
  EXPECT_TRUE(has_pattern(data, factor_of(0)));
}

}  // namespace
}  // namespace cohort::test
