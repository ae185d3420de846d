#pragma once

#include "surrogate/cpu/product_kernels.hpp"
#include "surrogate/cpu/vector_math.hpp"

namespace cohort::detail::surrogate {
namespace {

/// A place in an operand.
template <class T>
struct Cursor {
  COHORT_INLINE explicit Cursor(Operand<T> operand)
      : next(operand.values), period(operand.period), left(period > 0 ? period : INT64_MAX) {}

  COHORT_INLINE void advance(std::int64_t count) {
    next += count;
    left -= count;
    if (left > 0) return;
    next -= period;
    left += period;
  }

  const T* next;
  std::int64_t period;
  std::int64_t left;  ///< Until it repeats.
};

/// Stores `of` the operands' vectors, in stretches within which none of them starts again.
template <class T, class Function, class... Cursors>
COHORT_INLINE void map_operands(T* out, std::int64_t count, Function of, Cursors... operands) {
  while (count > 0) {
    std::int64_t length = count;
    ((length = operands.left < length ? operands.left : length), ...);
    std::int64_t i = 0;
    for (; i < length; i += lanes<T>) store(out + i, of(load(operands.next + i)...));
    (operands.advance(i), ...);
    out += i;
    count -= i;
  }
}

template <class T>
void unary_tile(Unary function, const T* in, T* out, std::int64_t count) {
  using V = Vector<T>;
  const auto map = [=](auto of) {
    for (std::int64_t i = 0; i < count; i += lanes<T>) store(out + i, of(load(in + i)));
  };
  const auto map_each = [=](auto of) {
    for (std::int64_t i = 0; i < count; ++i) out[i] = static_cast<T>(of(in[i]));
  };
  switch (function) {
    case Unary::relu: return map([](V x) { return at_least(x, V{}); });
    case Unary::tanh: return map([](V x) { return tanh_of(x); });
    case Unary::sigmoid: return map([](V x) { return sigmoid_of(x); });
    case Unary::gelu: return map([](V x) { return gelu_of(x); });
    case Unary::silu: return map([](V x) { return gated(x, sigmoid_of(x)); });
    case Unary::softplus: return map([](V x) { return softplus_of(x); });
    case Unary::exp: return map([](V x) { return exp_of(x); });
    case Unary::log: return map([](V x) { return log_of(x); });
    case Unary::erf: return map([](V x) { return erf_of(x); });
    case Unary::abs: return map([](V x) { return magnitude(x); });
    case Unary::sign:
      return map([](V x) { return x > 0 ? splat<V>(1) : x < 0 ? splat<V>(-1) : x; });
    case Unary::sin: return map([](V x) { return sine_of<false>(x); });
    case Unary::cos: return map([](V x) { return sine_of<true>(x); });
    case Unary::sqrt: return map_each([](T x) { return __builtin_sqrt(x); });
    case Unary::floor: return map_each([](T x) { return __builtin_floor(x); });
    case Unary::ceil: return map_each([](T x) { return __builtin_ceil(x); });
    case Unary::round: return map_each([](T x) { return __builtin_rint(x); });
    case Unary::tan: return map_each([](T x) { return __builtin_tan(x); });
    case Unary::asin: return map_each([](T x) { return __builtin_asin(x); });
    case Unary::acos: return map_each([](T x) { return __builtin_acos(x); });
    case Unary::atan: return map_each([](T x) { return __builtin_atan(x); });
    case Unary::sinh: return map_each([](T x) { return __builtin_sinh(x); });
    case Unary::cosh: return map_each([](T x) { return __builtin_cosh(x); });
    case Unary::asinh: return map_each([](T x) { return __builtin_asinh(x); });
    case Unary::acosh: return map_each([](T x) { return __builtin_acosh(x); });
    case Unary::atanh: return map_each([](T x) { return __builtin_atanh(x); });
    case Unary::to_float32: return map_each([](T x) { return static_cast<float>(x); });
  }
}

// For numbers and for vectors. Neither comparison holds for NaN, which the sum then passes on.
inline constexpr auto sum_of = [](auto a, auto b) { return a + b; };
inline constexpr auto min_of = [](auto a, auto b) { return b < a ? b : a <= b ? a : a + b; };
inline constexpr auto max_of = [](auto a, auto b) { return b > a ? b : a >= b ? a : a + b; };

template <class T>
void binary_tile(Binary function, Operand<T> first, Operand<T> second, T* out, std::int64_t count) {
  using V = Vector<T>;
  const auto map = [=](auto of) {
    map_operands(out, count, of, Cursor<T>(first), Cursor<T>(second));
  };
  const auto map_each = [=](auto of) {
    for (std::int64_t i = 0, a = 0, b = 0; i < count; ++i) {
      out[i] = static_cast<T>(of(first.values[a], second.values[b]));
      if (++a == first.period) a = 0;
      if (++b == second.period) b = 0;
    }
  };
  switch (function) {
    case Binary::add: return map(sum_of);
    case Binary::subtract: return map([](V a, V b) { return a - b; });
    case Binary::multiply: return map([](V a, V b) { return a * b; });
    case Binary::divide: return map([](V a, V b) { return a / b; });
    case Binary::min: return map(min_of);
    case Binary::max: return map(max_of);
    case Binary::less: return map([](V a, V b) { return a < b ? splat<V>(1) : V{}; });
    case Binary::less_equal: return map([](V a, V b) { return a <= b ? splat<V>(1) : V{}; });
    case Binary::equal: return map([](V a, V b) { return a == b ? splat<V>(1) : V{}; });
    case Binary::prelu: return map([](V a, V b) { return a < 0 ? a * b : a; });
    case Binary::elu: return map([](V a, V b) { return elu_of(a, b); });
    case Binary::fmod: return map_each([](T a, T b) { return __builtin_fmod(a, b); });
    case Binary::pow:
      return map_each(
          [](T a, T b) { return is_single<V> ? __builtin_powf(a, b) : __builtin_pow(a, b); });
  }
}

template <class T>
void select_tile(Operand<T> condition, Operand<T> first, Operand<T> second, T* out,
                 std::int64_t count) {
  using V = Vector<T>;
  map_operands(
      out, count, [](V flags, V a, V b) { return flags != 0 ? a : b; }, Cursor<T>(condition),
      Cursor<T>(first), Cursor<T>(second));
}

/// What a run writes past its end, the later ones overwrite.
template <class T>
void gather_tile(const Run<T>* first, const Run<T>* end, const T* scratch, T* out,
                 std::int64_t rows) {
  for (std::int64_t row = 0; row < rows; ++row) {
    for (const Run<T>* run = first; run != end; ++run) {
      const T* const in = (run->constants != nullptr ? run->constants : scratch) + run->first +
                          row * run->row_stride;
      const std::int64_t length = run->length;
      const bool repeats = run->repeats;
      const auto repeated = splat<Vector<T>>(*in);
      for (std::int64_t i = 0; i < length; i += lanes<T>) {
        store(out + i, repeats ? repeated : load(in + i));
      }
      out += length;
    }
  }
}

template <class T, class Combine>
COHORT_INLINE T reduce_run(const T* in, std::int64_t length, T neutral, Combine combine) {
  using V = Vector<T>;
  if (length < 8) {
    T result = in[0];
    for (std::int64_t i = 1; i < length; ++i) result = combine(result, in[i]);
    return result;
  }
  V parts[line_vectors];
  for (V& part : parts) part = splat<V>(neutral);
  std::int64_t i = 0;
  while (i + line_lanes<T> <= length) {
    for (int v = 0; v < line_vectors; ++v, i += lanes<T>)
      parts[v] = combine(parts[v], load(in + i));
  }
  for (int v = 0; v < line_vectors; ++v, i += lanes<T>) {
    if (i < length) parts[v] = first_lanes(combine(parts[v], load(in + i)), length - i, parts[v]);
  }
  return fold_line<T>(parts, combine);
}

template <class T>
void reduce_tile(Binary function, const T* in, T* out, std::int64_t count, std::int64_t length) {
  const auto with = [=](T neutral, auto combine) {
    for (std::int64_t i = 0; i < count; ++i) {
      out[i] = reduce_run(in + i * length, length, neutral, combine);
    }
  };
  if (function == Binary::add) return with(0, sum_of);
  if (function == Binary::min) return with(__builtin_inf(), min_of);
  with(-__builtin_inf(), max_of);
}

template <class T>
constexpr Kernels<T> kernels_for(const char* name) {
  return {name,          lanes<T>,       panel_width<T>, multiply_tile<T>, multiply_adjoint_tile<T>,
          unary_tile<T>, binary_tile<T>, select_tile<T>, gather_tile<T>,   reduce_tile<T>};
}

constexpr KernelSet kernel_set(const char* name) {
  return {kernels_for<float>(name), kernels_for<double>(name)};
}

}  // namespace
}  // namespace cohort::detail::surrogate
