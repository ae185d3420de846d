#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

// Moves values between a tile, whose rows are samples, and an array such as Fortran's
// t(ncol, nlev), in which neighbouring samples are adjacent.

namespace cohort::detail::surrogate {

inline constexpr std::int64_t block_size = 4;

template <class T>
struct BlockLine {
  using Type [[gnu::vector_size(block_size * sizeof(T))]] = T;
};

/// Picks from the elements of `a` followed by those of `b`. Vectors go by reference in this file,
/// since their calling convention depends on the instruction set.
template <int... Indices, class Line>
[[gnu::always_inline]] inline void pick_elements(Line& result, const Line& a, const Line& b) {
#if defined(__clang__)
  result = __builtin_shufflevector(a, b, Indices...);
#else
  result = __builtin_shuffle(a, b, decltype(a < b){Indices...});
#endif
}

/// Transposes 4 × 4 values as the type `Wide`. `before` may change each line that is read, and
/// `after` each that is written.
template <class Wide, class To, class From, class Before, class After>
[[gnu::always_inline]] inline void transpose_block(To* to, std::int64_t to_stride, const From* from,
                                                   std::int64_t from_stride, Before before,
                                                   After after) {
  using Line = typename BlockLine<Wide>::Type;
  const auto load = [&](Line& line, int index) {
    typename BlockLine<From>::Type values;
    std::memcpy(&values, from + index * from_stride, sizeof values);
    line = __builtin_convertvector(values, Line);
    before(line);
  };
  const auto store = [&](Line& line, int index) {
    after(line);
    const auto values = __builtin_convertvector(line, typename BlockLine<To>::Type);
    std::memcpy(to + index * to_stride, &values, sizeof values);
  };
  Line a;
  Line b;
  Line c;
  Line d;
  load(a, 0);
  load(b, 1);
  load(c, 2);
  load(d, 3);
  Line ab_even;
  Line ab_odd;
  Line cd_even;
  Line cd_odd;
  pick_elements<0, 4, 2, 6>(ab_even, a, b);
  pick_elements<1, 5, 3, 7>(ab_odd, a, b);
  pick_elements<0, 4, 2, 6>(cd_even, c, d);
  pick_elements<1, 5, 3, 7>(cd_odd, c, d);
  pick_elements<0, 1, 4, 5>(a, ab_even, cd_even);
  pick_elements<0, 1, 4, 5>(b, ab_odd, cd_odd);
  pick_elements<2, 3, 6, 7>(c, ab_even, cd_even);
  pick_elements<2, 3, 6, 7>(d, ab_odd, cd_odd);
  store(a, 0);
  store(b, 1);
  store(c, 2);
  store(d, 3);
}

/// Moves `rows` samples of `length` elements, both multiples of `block_size`: into the tile if the
/// caller's array is const, and otherwise out of it. The arithmetic is that of a single element.
template <bool Scales, class T, class Outer>
void move_transposed(T* tile, std::int64_t row_stride, Outer* array, std::int64_t element_stride,
                     std::int64_t rows, std::int64_t length, const double* shifts,
                     const double* factors) {
  using Wide = std::conditional_t<Scales, double, T>;
  using Line = typename BlockLine<Wide>::Type;
  const auto keep = [](Line& /*line*/) {};
  for (std::int64_t i = 0; i < length; i += block_size) {
    Line shift{};
    Line factor{};
    if constexpr (Scales) {
      std::memcpy(&shift, shifts + i, sizeof shift);
      std::memcpy(&factor, factors + i, sizeof factor);
    }
    const auto scale = [&](Line& line) {
      if (Scales) line = std::is_const_v<Outer> ? (line - shift) * factor : line * factor + shift;
    };
    // Each element is a short stream of its own, which the hardware does not fetch ahead.
    Outer* const ahead = array + std::min(i + 2 * block_size, length - block_size) * element_stride;
    for (std::int64_t row = 0; row < rows; row += block_size) {
      for (int k = 0; k < block_size; ++k) __builtin_prefetch(ahead + k * element_stride + row);
      T* const inner = tile + row * row_stride + i;
      Outer* const outer = array + i * element_stride + row;
      if constexpr (std::is_const_v<Outer>) {
        transpose_block<Wide>(inner, row_stride, outer, element_stride, keep, scale);
      } else {
        transpose_block<Wide>(outer, element_stride, inner, row_stride, scale, keep);
      }
    }
  }
}

}  // namespace cohort::detail::surrogate
