#pragma once

#include <cstddef>
#include <ranges>
#include <type_traits>
#include <utility>
#include <vector>

#include <cohort/serial/aggregate.hpp>

namespace cohort::detail {

template <class T>
void append_option(std::vector<double>& values, const T& option);

template <class T>
void append_fields(std::vector<double>& values, [[maybe_unused]] const T& options) {
  constexpr std::size_t fields = count_fields<T>();
  [[maybe_unused]] const auto append = [&](const auto&... all) {
    (append_option(values, all), ...);
  };
#define COHORT_DETAIL_OPTIONS(count)                                           \
  if constexpr (fields == (count)) {                                           \
    const auto& [f1 COHORT_DETAIL_REST_##count(COHORT_DETAIL_NAME)] = options; \
    append(f1 COHORT_DETAIL_REST_##count(COHORT_DETAIL_NAME));                 \
  }
  // clang-format off
  COHORT_DETAIL_EACH(COHORT_DETAIL_OPTIONS, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16,
                     17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32)
  // clang-format on
#undef COHORT_DETAIL_OPTIONS
}

/// Appends the numbers in an option, so that ranks can compare them. Its bytes would not do: they
/// hold padding, and perhaps addresses. A function or a pointer has no value to compare.
template <class T>
void append_option(std::vector<double>& values, [[maybe_unused]] const T& option) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    values.push_back(static_cast<double>(option));
  } else if constexpr (requires { option.native(); }) {  // A path is a range of paths.
    append_option(values, option.native());
  } else if constexpr (std::ranges::sized_range<const T>) {
    values.push_back(static_cast<double>(std::ranges::size(option)));
    for (const auto& element : option) append_option(values, element);
  } else if constexpr (requires { option.has_value() ? void(*option) : void(); }) {
    values.push_back(option.has_value() ? 1 : 0);
    if (option.has_value()) append_option(values, *option);
  } else if constexpr (TupleLike<T>) {
    [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      using std::get;
      (append_option(values, get<Index>(option)), ...);
    }
    (std::make_index_sequence<std::tuple_size_v<T>>());
  } else if constexpr (Reflectable<T>) {
    append_fields(values, option);
  }
}

template <class Options>
std::vector<double> option_values(const Options& options) {
  std::vector<double> values;
  values.reserve(sizeof(Options) / sizeof(float));
  append_option(values, options);
  return values;
}

}  // namespace cohort::detail
