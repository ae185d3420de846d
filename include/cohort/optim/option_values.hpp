#pragma once

#include <cstddef>
#include <type_traits>
#include <vector>

#include <cohort/serial/aggregate.hpp>

namespace cohort::detail {

template <class... Fields>
std::vector<double> numbers_among(const Fields&... fields) {
  const auto number = []<class Field>([[maybe_unused]] const Field& field) {
    if constexpr (std::is_arithmetic_v<Field> || std::is_enum_v<Field>) {
      return static_cast<double>(field);
    } else {
      return 0.0;
    }
  };
  return {number(fields)...};
}

/// The numbers, flags and enumerators in a plain struct of up to 12 fields, so that ranks can
/// compare their options. Its bytes would not do: they hold padding, and perhaps addresses.
template <class Options>
std::vector<double> option_values([[maybe_unused]] const Options& options) {
#define COHORT_DETAIL_OPTIONS(count, ...)             \
  if constexpr (count_fields<Options>() == (count)) { \
    const auto& [__VA_ARGS__] = options;              \
    values = numbers_among(__VA_ARGS__);              \
  }
  std::vector<double> values;
  if constexpr (Reflectable<Options>) {
    COHORT_DETAIL_OPTIONS(2, a, b)
    COHORT_DETAIL_OPTIONS(3, a, b, c)
    COHORT_DETAIL_OPTIONS(4, a, b, c, d)
    COHORT_DETAIL_OPTIONS(5, a, b, c, d, e)
    COHORT_DETAIL_OPTIONS(6, a, b, c, d, e, f)
    COHORT_DETAIL_OPTIONS(7, a, b, c, d, e, f, g)
    COHORT_DETAIL_OPTIONS(8, a, b, c, d, e, f, g, h)
    COHORT_DETAIL_OPTIONS(9, a, b, c, d, e, f, g, h, i)
    COHORT_DETAIL_OPTIONS(10, a, b, c, d, e, f, g, h, i, j)
    COHORT_DETAIL_OPTIONS(11, a, b, c, d, e, f, g, h, i, j, k)
    COHORT_DETAIL_OPTIONS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  }
  return values;
#undef COHORT_DETAIL_OPTIONS
}

}  // namespace cohort::detail
