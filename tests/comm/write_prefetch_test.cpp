// Only some processors take these paths in a collective, so they are called directly.

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "comm/base/reduction_loops.hpp"
#include "core/os/prefetch.hpp"

namespace cohort::test {
namespace {

TEST(WritePrefetch, ReducesEachElementOnceAtAnyLengthAndAlignment) {
  for (int count = 0; count < 400; ++count) {
    std::vector<float> ours(count + 2, 1);
    std::vector<float> theirs(count + 2);
    std::iota(theirs.begin(), theirs.end(), 1.0F);
    auto* const a = reinterpret_cast<std::byte*>(&ours[1]);
    auto* const b = reinterpret_cast<std::byte*>(&theirs[1]);
    detail::comm::combine_loop(DType::float32, ReduceOp::sum, false)({a, b, a, b, count, 1, 1, b});
    for (int i = 0; i < count + 2; ++i) {
      const bool inside = i >= 1 && i <= count;
      ASSERT_EQ(ours[i], inside ? i + 2 : 1) << count;
      ASSERT_EQ(theirs[i], inside ? i + 2 : i + 1) << count;
    }
  }
}

TEST(WritePrefetch, CopiesAnyLength) {
  std::vector<std::byte> from(1300);
  for (std::size_t i = 0; i < from.size(); ++i) from[i] = static_cast<std::byte>(1 + i % 251);
  for (std::size_t size = 0; size < from.size(); ++size) {
    std::vector<std::byte> to(from.size());
    std::vector<std::byte> expected(from.size());
    std::copy_n(&from[1], size, expected.begin());
    detail::copy_with_write_prefetch(to.data(), &from[1], size);
    ASSERT_EQ(to, expected) << size;
  }
}

}  // namespace
}  // namespace cohort::test
