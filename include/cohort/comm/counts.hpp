#pragma once

#include <concepts>
#include <cstdint>
#include <ranges>
#include <vector>

namespace cohort {

/// How many elements belong to each rank. Takes a range of any integer type, or a list in braces.
/// The blocks lie one after another, in rank order.
struct Counts {
  template <std::integral... Ints>
  Counts(Ints... counts) : values{static_cast<std::int64_t>(counts)...} {}

  template <std::ranges::common_range Range>
  requires std::integral<std::ranges::range_value_t<Range>> Counts(const Range& counts)
      : values(std::ranges::begin(counts), std::ranges::end(counts)) {}

  std::vector<std::int64_t> values;
};

}  // namespace cohort
