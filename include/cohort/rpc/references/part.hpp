#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include <cohort/core/as_view.hpp>

namespace cohort::rpc {

/// Some elements of a tensor. Make one with `slice`, `rows` or `element`; the default is all.
/// Indices count from zero, and are checked when the part is used.
struct Part {
  enum class Kind : std::uint8_t { whole, slice, rows, element };

  Kind kind = Kind::whole;
  int dim = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::vector<std::int64_t> indices{};
  Shape index_shape{};
};

/// Indices `begin` up to but not including `end` of dimension `dim`. A negative `dim` counts from
/// the end. Unlike those of `cohort::slice`, the bounds must lie from 0 to the extent.
inline Part slice(int dim, std::int64_t begin, std::int64_t end) {
  return {Part::Kind::slice, dim, begin, end};
}

/// The same of the first dimension.
inline Part slice(std::int64_t begin, std::int64_t end) { return slice(0, begin, end); }

/// One element, counted in row-major order. It has no dimensions.
inline Part element(std::int64_t index) { return {Part::Kind::element, 0, index}; }

}  // namespace cohort::rpc

namespace cohort::detail {
cohort::rpc::Part listed_rows(const ConstView& indices);
}

namespace cohort::rpc {

/// The listed indices of the first dimension, in any order and with repeats. The shape of
/// `indices`, an array of integers, takes that dimension's place.
template <Viewable Array>
Part rows(const Array& indices) {
  return detail::listed_rows(as_view(indices));
}

inline Part rows(std::initializer_list<std::int64_t> indices) {
  return detail::listed_rows(ConstView(indices.begin(), {indices.size()}));
}

}  // namespace cohort::rpc
