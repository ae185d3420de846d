#include "core/copy.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "core/dispatch.hpp"
#include "core/map.hpp"

namespace cohort::detail {
namespace {

template <class T>
constexpr bool is_half_type = is_any_of<T, Float16, BFloat16>;

struct Convert {
  template <class To, class From>
  COHORT_HOST_DEVICE static To value(From from) {
    if constexpr (std::is_same_v<To, From>) {
      return from;
    } else if constexpr (is_complex(dtype_of<From>) && !is_complex(dtype_of<To>)) {
      return value<To>(from.real());
    } else if constexpr (is_half_type<From>) {
      return value<To>(static_cast<float>(from));
    } else if constexpr (is_half_type<To>) {
      return To(static_cast<float>(from));
    } else if constexpr (is_complex(dtype_of<To>) && !is_complex(dtype_of<From>)) {
      return To(static_cast<typename To::value_type>(from));
    } else if constexpr (std::is_floating_point_v<From> && is_integer(dtype_of<To>)) {
      // Saturates, and sends NaN to zero: C++ leaves both undefined.
      using Limits = std::numeric_limits<To>;
      if (from >= static_cast<From>(Limits::max())) return Limits::max();
      if (from > static_cast<From>(Limits::min())) return static_cast<To>(from);
      return from < 0 ? Limits::min() : To{0};
    } else {
      return static_cast<To>(from);
    }
  }

  template <class To, class From>
  COHORT_HOST_DEVICE void operator()(To& to, const From& from) const {
    to = value<To>(from);
  }
};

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

void copy(const View& to, const ConstView& from) {
  const std::array operands{operand(to), operand(from)};
  walk(operands, conversion(to.dtype(), from.dtype()), &converter);
}

void convert(void* to, DType to_dtype, const void* from, DType from_dtype, std::int64_t count) {
  const std::array data{static_cast<std::byte*>(to),
                        static_cast<std::byte*>(const_cast<void*>(from))};
  if (count > 0) conversion(to_dtype, from_dtype)(&converter, data.data(), count);
}

void fill(const View& to, double value) {
  const bool zero_bits = std::bit_cast<std::uint64_t>(value) == 0;
  if (zero_bits && to.is_contiguous() && to.device() == Device::cpu && to.numel() > 0) {
    std::memset(to.data(), 0, to.nbytes());
  } else {
    copy(to, ConstView(&value, Shape{}));
  }
}

void pack(void* bytes, const ConstView& from) {
  copy(View(bytes, Layout(from.dtype(), from.shape())), from);
}

void unpack(const View& to, const void* bytes) {
  copy(to, ConstView(bytes, Layout(to.dtype(), to.shape())));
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

}  // namespace cohort::detail
