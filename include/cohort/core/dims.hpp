#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <iterator>
#include <string>

namespace cohort {

/// A short list of 64-bit integers, one a dimension, held without allocation.
class Dims {
 public:
  static constexpr int capacity = 8;

  constexpr Dims() = default;

  /// Takes any mix of integer types, so `{rows, 3}` needs no casts.
  template <std::integral... Ints>
  constexpr Dims(Ints... values) noexcept
      : values_{static_cast<std::int64_t>(values)...}, size_(sizeof...(Ints)) {
    static_assert(sizeof...(Ints) <= capacity, "cohort supports at most 8 dimensions");
  }

  template <class Range>
  requires std::integral<std::iter_value_t<decltype(std::begin(std::declval<const Range&>()))>>
  Dims(const Range& values) {
    for (const auto value : values) push_back(static_cast<std::int64_t>(value));
  }

  constexpr int size() const noexcept { return size_; }
  constexpr bool empty() const noexcept { return size_ == 0; }

  constexpr std::int64_t& operator[](int dim) noexcept { return begin()[dim]; }
  constexpr std::int64_t operator[](int dim) const noexcept { return begin()[dim]; }
  constexpr std::int64_t& back() noexcept { return end()[-1]; }
  constexpr std::int64_t back() const noexcept { return end()[-1]; }

  constexpr std::int64_t* begin() noexcept { return values_.data(); }
  constexpr std::int64_t* end() noexcept { return begin() + size_; }
  constexpr const std::int64_t* begin() const noexcept { return values_.data(); }
  constexpr const std::int64_t* end() const noexcept { return begin() + size_; }

  /// Throws `ArgumentError` past `capacity`.
  void push_back(std::int64_t value) {
    if (size_ == capacity) throw_full();
    begin()[size_++] = value;
  }

  friend constexpr bool operator==(const Dims& a, const Dims& b) noexcept {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  [[noreturn]] static void throw_full();

  std::array<std::int64_t, capacity> values_{};
  int size_ = 0;
};

using Shape = Dims;

/// Distances between neighbours in each dimension, in elements. They may be negative.
using Strides = Dims;

/// The product of the extents. Throws `ArgumentError` if one is negative or the product overflows.
std::int64_t element_count(const Shape& shape);

/// The strides of a packed row-major array.
Strides row_major_strides(const Shape& shape) noexcept;

/// As in "[2, 3]".
std::string to_string(const Dims& dims);

}  // namespace cohort
