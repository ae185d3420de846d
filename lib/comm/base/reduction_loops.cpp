#include "comm/base/reduction_loops.hpp"

#include "comm/base/reduction_bodies.hpp"
#include "core/array/dispatch.hpp"
#include "core/os/prefetch.hpp"
#include "core/os/simd.hpp"

namespace cohort::detail::comm {
namespace {

template <class T, class Body>
void run(const Combination& arrays, Body body) {
  const auto* a = reinterpret_cast<const T*>(arrays.a);
  const auto* b = reinterpret_cast<const T*>(arrays.b);
  auto* to = reinterpret_cast<T*>(arrays.to);
  auto* also = reinterpret_cast<T*>(arrays.also != nullptr ? arrays.also : arrays.to);
  const std::int64_t count = arrays.count;
  const std::byte* const prefetched = arrays.prefetched;
  vectorized([=] {
    std::int64_t done = 0;
    // Other types are too rare to repay the code.
    if (std::is_floating_point_v<T> && prefetched != nullptr) {
      const auto line = [=](std::size_t at) {
        const std::size_t first = at / sizeof(T);
        // Unrolled early, GCC would forget that the elements are independent.
#pragma GCC unroll 1
        COHORT_INDEPENDENT
        for (std::size_t i = 0; i < prefetched_line_bytes / sizeof(T); ++i)
          also[first + i] = to[first + i] = body(a[first + i], b[first + i]);
      };
      done = static_cast<std::int64_t>(prefetch_each_line(prefetched, count * sizeof(T), line) /
                                       sizeof(T));
    }
    COHORT_INDEPENDENT
    for (std::int64_t i = done; i < count; ++i) also[i] = to[i] = body(a[i], b[i]);
  });
}

template <ReduceOp Op, class T>
void combine(const Combination& arrays) {
  run<T>(arrays, [](T a, T b) { return combined<Op>(a, b); });
}

template <class T>
void weighted_sum(const Combination& arrays) {
  run<T>(arrays,
         [a_weight = static_cast<T>(arrays.a_weight), b_weight = static_cast<T>(arrays.b_weight)](
             T a, T b) { return a * a_weight + b * b_weight; });
}

/// Only comparisons depend on the sign, so signed and unsigned types share the other loops.
template <class T>
CombineLoop integer_loop(ReduceOp op) {
  using Bits = std::make_unsigned_t<T>;
  switch (op) {
    case ReduceOp::min: return combine<ReduceOp::min, T>;
    case ReduceOp::max: return combine<ReduceOp::max, T>;
    case ReduceOp::product: return combine<ReduceOp::product, Bits>;
    case ReduceOp::bit_and: return combine<ReduceOp::bit_and, Bits>;
    case ReduceOp::bit_or: return combine<ReduceOp::bit_or, Bits>;
    case ReduceOp::bit_xor: return combine<ReduceOp::bit_xor, Bits>;
    case ReduceOp::logical_and: return combine<ReduceOp::logical_and, Bits>;
    case ReduceOp::logical_or: return combine<ReduceOp::logical_or, Bits>;
    case ReduceOp::logical_xor: return combine<ReduceOp::logical_xor, Bits>;
    default: return combine<ReduceOp::sum, Bits>;
  }
}

}  // namespace

CombineLoop combine_loop(DType dtype, ReduceOp op, bool weighted) {
  return dispatch(dtype, [&]<class T>(T) -> CombineLoop {
    if constexpr (std::is_same_v<T, bool>) {
      return integer_loop<std::uint8_t>(logical_form(op));
    } else if constexpr (std::is_integral_v<T>) {
      return integer_loop<T>(op);
    } else if constexpr (is_any_of<T, Float16, BFloat16>) {
      fail<Error>("{} is not an accumulator type", to_string(dtype));
    } else {
      if constexpr (std::is_floating_point_v<T>) {
        if (weighted) return weighted_sum<T>;
        if (op == ReduceOp::min) return combine<ReduceOp::min, T>;
        if (op == ReduceOp::max) return combine<ReduceOp::max, T>;
      }
      return op == ReduceOp::sum ? combine<ReduceOp::sum, T> : combine<ReduceOp::product, T>;
    }
  });
}

void scale(DType dtype, std::byte* to, const std::byte* from, std::int64_t count, double weight,
           std::int64_t divisor) {
  if (is_complex(dtype)) {
    const DType part = dtype == DType::complex64 ? DType::float32 : DType::float64;
    return scale(part, to, from, 2 * count, weight, divisor);
  }
  dispatch(dtype, [&]<class T>(T) {
    const Combination arrays{to, nullptr, from, from, count};
    if constexpr (std::is_floating_point_v<T>) {
      run<T>(arrays, [factor = static_cast<T>(weight), by = static_cast<T>(divisor)](T a, T) {
        return a * factor / by;
      });
    } else if constexpr (is_any_of<T, std::int64_t, std::uint64_t>) {
      run<T>(arrays, [by = static_cast<T>(divisor)](T a, T) { return a / by; });
    } else {
      fail<Error>("{} is not an accumulator type", to_string(dtype));
    }
  });
}

}  // namespace cohort::detail::comm
