#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <list>
#include <numeric>
#include <vector>

#include <cohort/core/as_view.hpp>

#include "core/array/copy.hpp"
#include "core/array/map.hpp"
#include "gpu/copy.hpp"

namespace cohort {
namespace {

using testing::ElementsAre;

static_assert(dtype_of<char> == DType::int8 && dtype_of<unsigned short> == DType::uint16 &&
              dtype_of<long long> == DType::int64 && dtype_of<const float> == DType::float32);
static_assert(Viewable<const std::vector<int>> && !MutablyViewable<const std::vector<int>>);
static_assert(!Viewable<std::list<int>> && !Viewable<std::vector<bool>> && !Viewable<long double> &&
              !Viewable<int*>);

/// Has the members of `std::mdspan` that a view needs.
struct FortranMatrix {
  static constexpr std::size_t rank() { return 2; }
  double* data_handle() const { return values; }
  static int extent(std::size_t dim) { return dim == 0 ? 2 : 3; }
  static int stride(std::size_t dim) { return dim == 0 ? 1 : 2; }

  double* values;
};

TEST(View, DescribesWhatItIsMadeFrom) {
  std::vector<double> values(6);
  const View matrix = as_view(FortranMatrix{values.data()});
  EXPECT_EQ(to_string(matrix), "float64[2, 3]");
  EXPECT_EQ(matrix.strides(), Strides(1, 2));
  EXPECT_FALSE(matrix.is_contiguous());
  EXPECT_EQ(as_view(values[0]).ndim(), 0);
  EXPECT_TRUE(View(values.data(), {1, 6}, {99, 1}).is_contiguous());
  EXPECT_EQ(View(values.data(), {std::int64_t{3} << 31}).nbytes(), std::size_t{3} << 34);
}

TEST(View, RefusesImpossibleShapes) {
  float value = 0;
  EXPECT_THROW(View(&value, {-1}), ArgumentError);
  EXPECT_THROW(View(&value, {1LL << 40, 1LL << 40}), ArgumentError);
  EXPECT_THROW(View(&value, {1, 1}, {1}), ArgumentError);
  EXPECT_THROW(Shape(std::vector(9, 1)), ArgumentError);
}

TEST(View, Overlaps) {
  std::vector<int> v(12);
  EXPECT_FALSE(detail::overlaps_itself(View(v.data(), {3, 4}, {1, 3})));
  EXPECT_TRUE(detail::overlaps_itself(View(v.data(), {3, 4}, {1, 2})));
  EXPECT_TRUE(detail::spans_overlap(View(&v[5], {3}, {-1}), View(v.data(), {4})));
  EXPECT_FALSE(detail::spans_overlap(View(&v[5], {2}, {-1}), View(v.data(), {4})));
}

TEST(Map, WalksStridesAndBroadcasts) {
  const int columns = 700;  // Longer than a staging block.
  std::vector<int> out(std::size_t{4} * columns, -1);
  std::vector<int> row(columns);
  std::iota(row.begin(), row.end(), 0);
  const std::vector<int> column{1000, 2000};
  detail::map<int, const int, const int>(
      [](int& sum, int a, int b) { sum += a + b; }, View(out.data(), {2, columns}, {1, 4}),
      ConstView(&row.back(), {columns}, {-1}), ConstView(column.data(), {2, 1}));
  for (int i = 0; i < 4 * columns; ++i) {
    ASSERT_EQ(out[i], i % 4 < 2 ? column[i % 4] + row[columns - 1 - i / 4] - 1 : -1) << i;
  }
}

TEST(Copy, SaturatesFloatsThatAnIntegerCannotHold) {
  const std::vector<double> from{1e30, -1e30, std::nan(""), -2.9};
  std::vector<std::int8_t> to(4);
  detail::gpu::copy(as_view(to), as_view(from));
  EXPECT_THAT(to, ElementsAre(127, -128, 0, -2));
}

/// Checks every value against the format's definition, and every tie between two neighbours.
template <class Half>
void check_format(int fraction_bits, int bias) {
  const auto bits_of = [](float value) { return std::bit_cast<std::uint16_t>(Half(value)); };
  const auto value_of = [&](int bits) {
    const int exponent = bits >> fraction_bits;
    const int fraction = bits & ((1 << fraction_bits) - 1);
    return std::ldexp(fraction + (exponent > 0 ? 1 << fraction_bits : 0),
                      std::max(exponent, 1) - bias - fraction_bits);
  };
  const int infinity = 0x7fff >> fraction_bits << fraction_bits;
  for (int bits = 0; bits < infinity; ++bits) {
    const auto value = static_cast<float>(value_of(bits));
    const auto tie = static_cast<float>((value_of(bits) + value_of(bits + 1)) / 2);
    ASSERT_EQ(static_cast<float>(std::bit_cast<Half>(static_cast<std::uint16_t>(bits))), value);
    ASSERT_EQ(bits_of(-value), bits | 0x8000);
    ASSERT_EQ(bits_of(tie), bits + bits % 2);
    ASSERT_EQ(bits_of(std::nextafter(tie, 0.0F)), bits);
    ASSERT_EQ(bits_of(std::nextafter(tie, HUGE_VALF)), bits + 1);
  }
  EXPECT_EQ(static_cast<float>(Half(-HUGE_VALF)), -HUGE_VALF);
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(std::bit_cast<float>(0x7f800001U)))));
}

TEST(Half, Float16RoundsToNearestEven) { check_format<Float16>(10, 15); }
TEST(Half, BFloat16RoundsToNearestEven) { check_format<BFloat16>(7, 127); }

}  // namespace
}  // namespace cohort
