#pragma once

#include <cmath>
#include <type_traits>

#include <cohort/comm/reduce_op.hpp>
#include <cohort/core/device.hpp>

// What a reduction does to one pair of elements, on the host or on a GPU.

namespace cohort::detail::comm {

template <class T>
COHORT_HOST_DEVICE bool is_nan(T value) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(value);
  return false;
}

template <ReduceOp Op, class T>
COHORT_HOST_DEVICE T combined(T a, T b) {
  // Unsigned and at least as wide as int, so that overflow wraps and is not undefined.
  using Ring = std::conditional_t<std::is_integral_v<T> && sizeof(T) < 4, unsigned, T>;
  if constexpr (Op == ReduceOp::sum) return static_cast<T>(Ring(a) + Ring(b));
  if constexpr (Op == ReduceOp::product) return static_cast<T>(Ring(a) * Ring(b));
  // A NaN on any rank wins, so that divergence shows whichever rank it starts on.
  if constexpr (Op == ReduceOp::min) return b < a || is_nan(b) ? b : a;
  if constexpr (Op == ReduceOp::max) return b > a || is_nan(b) ? b : a;
  if constexpr (Op == ReduceOp::bit_and) return a & b;
  if constexpr (Op == ReduceOp::bit_or) return a | b;
  if constexpr (Op == ReduceOp::bit_xor) return a ^ b;
  if constexpr (Op == ReduceOp::logical_and) return (a != 0) & (b != 0);
  if constexpr (Op == ReduceOp::logical_or) return (a != 0) | (b != 0);
  if constexpr (Op == ReduceOp::logical_xor) return (a != 0) ^ (b != 0);
}

/// What `op` amounts to on truth values.
constexpr ReduceOp logical_form(ReduceOp op) noexcept {
  using enum ReduceOp;
  if (op == sum || op == max || op == bit_or || op == logical_or) return logical_or;
  return op == bit_xor || op == logical_xor ? logical_xor : logical_and;
}

}  // namespace cohort::detail::comm
