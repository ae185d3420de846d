#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <ranges>
#include <vector>

namespace cohort {

/// How many elements belong to each rank. Takes a range of any integer type, or a list in braces.
/// The blocks lie one after another, in rank order.
struct Counts {
  // Not from one bare integer, which is more likely a root in the wrong place.
  template <std::integral... Ints>
  explicit(sizeof...(Ints) == 1) Counts(Ints... counts)
      : values{static_cast<std::int64_t>(counts)...} {}

  template <std::integral Int>
  Counts(std::initializer_list<Int> counts) : values(counts.begin(), counts.end()) {}

  template <std::ranges::common_range Range>
  requires std::integral<std::ranges::range_value_t<Range>> Counts(const Range& counts)
      : values(std::ranges::begin(counts), std::ranges::end(counts)) {}

  std::vector<std::int64_t> values;
};

}  // namespace cohort
