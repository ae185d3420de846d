#pragma once

#include <cstdint>

namespace cohort::detail::surrogate {

/// Element-wise functions of one value. `round` goes to even, and `gelu` is the exact form.
enum class Unary : std::uint8_t {
  relu,
  tanh,
  sigmoid,
  gelu,
  silu,
  softplus,
  exp,
  log,
  sqrt,
  erf,
  abs,
  sign,
  floor,
  ceil,
  round,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  asinh,
  acosh,
  atanh,
  to_float32,
};

/// Element-wise functions of two values. Comparisons give 0 or 1, and `min` and `max` pass NaN on.
enum class Binary : std::uint8_t {
  add,
  subtract,
  multiply,
  divide,
  pow,
  fmod,
  min,
  max,
  less,
  less_equal,
  equal,
  prelu,  ///< a < 0 ? a * b : a
  elu,    ///< a < 0 ? (exp(a) - 1) * b : a, where b has no gradient.
};

}  // namespace cohort::detail::surrogate
