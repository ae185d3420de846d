#include "core/array/copy.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "core/array/convert.hpp"
#include "core/array/dispatch.hpp"
#include "core/array/map.hpp"

namespace cohort::detail::inline core {
namespace {

template <std::size_t Width>
void copy_loop(const void* /*body*/, std::byte* const* data, std::int64_t count) {
  std::memmove(data[0], data[1], static_cast<std::size_t>(count) * Width);
}

InnerLoop conversion(DType to, DType from) {
  return dispatch(to, [&]<class To>(To) {
    return dispatch(from, []<class From>(From) -> InnerLoop {
      if constexpr (std::is_same_v<To, From>) {
        return copy_loop<sizeof(To)>;
      } else {
        // Only the pairs that training uses earn a version for each instruction set.
        constexpr bool hot = (std::is_same_v<To, float> && sizeof(From) <= 8) ||
                             (std::is_same_v<From, float> && is_floating(dtype_of<To>));
        return inner_loop<Convert, hot, To, const From>;
      }
    });
  });
}

constexpr Convert converter;

}  // namespace

void copy_on_host(const View& to, const ConstView& from) {
  const std::array operands{operand(to), operand(from)};
  walk(operands, conversion(to.dtype(), from.dtype()), &converter);
}

void convert(void* to, DType to_dtype, const void* from, DType from_dtype, std::int64_t count) {
  const std::array data{static_cast<std::byte*>(to),
                        static_cast<std::byte*>(const_cast<void*>(from))};
  if (count > 0) conversion(to_dtype, from_dtype)(&converter, data.data(), count);
}

void fill_on_host(const View& to, double value) {
  const bool zero_bits = std::bit_cast<std::uint64_t>(value) == 0;
  if (zero_bits && to.is_contiguous() && to.numel() > 0) {
    std::memset(to.data(), 0, to.nbytes());
  } else {
    copy_on_host(to, ConstView(&value, Shape{}));
  }
}

bool broadcasts_to(const Shape& from, const Shape& to) noexcept {
  return from.size() <= to.size() &&
         std::equal(from.begin(), from.end(), to.end() - from.size(),
                    [](std::int64_t a, std::int64_t b) { return a == b || a == 1; });
}

ByteRange byte_range(const Layout& layout) noexcept {
  if (layout.is_contiguous()) return {0, static_cast<std::int64_t>(layout.nbytes())};
  const auto width = static_cast<std::int64_t>(size_of(layout.dtype()));
  ByteRange range{0, width};
  for (int dim = 0; dim < layout.ndim(); ++dim) {
    const std::int64_t reach = (layout.shape()[dim] - 1) * layout.strides()[dim] * width;
    (reach < 0 ? range.low : range.high) += reach;
  }
  return range;
}

bool spans_overlap(const ConstView& a, const ConstView& b) noexcept {
  if (a.numel() == 0 || b.numel() == 0) return false;
  const std::int64_t b_from_a =
      reinterpret_cast<std::intptr_t>(b.data()) - reinterpret_cast<std::intptr_t>(a.data());
  return byte_range(a).low < b_from_a + byte_range(b).high &&
         b_from_a + byte_range(b).low < byte_range(a).high;
}

bool overlaps_itself(const Layout& layout) noexcept {
  if (layout.is_contiguous()) return false;
  // No overlap if each stride clears everything that the smaller strides reach.
  for (int dim = 0; dim < layout.ndim(); ++dim) {
    if (layout.shape()[dim] == 1) continue;
    const std::int64_t stride = std::abs(layout.strides()[dim]);
    std::int64_t reach = 0;
    for (int other = 0; other < layout.ndim(); ++other) {
      const std::int64_t smaller = std::abs(layout.strides()[other]);
      if (other != dim && smaller <= stride) reach += smaller * (layout.shape()[other] - 1);
    }
    if (stride <= reach) return true;
  }
  return false;
}

}  // namespace cohort::detail::inline core
