#pragma once

#include <cstdint>

#include "comm/base/reduction_bodies.hpp"

namespace cohort::detail::comm {

/// Combines element `index` of several arrays, in their order. It looks at `op` while it runs,
/// which costs nothing beside the memory traffic.
template <class T>
struct CombineArrays {
  T* result;
  const T* arrays;
  std::int64_t length;
  int count;
  ReduceOp op;

  COHORT_HOST_DEVICE void operator()(std::int64_t index) const {
    T total = arrays[index];
    if (op >= ReduceOp::logical_and) total = total != 0 ? 1 : 0;
    for (int array = 1; array < count; ++array) total = step(total, arrays[array * length + index]);
    result[index] = total;
  }

  COHORT_HOST_DEVICE T step(T a, T b) const {
    if (op == ReduceOp::min) return combined<ReduceOp::min>(a, b);
    if (op == ReduceOp::max) return combined<ReduceOp::max>(a, b);
    if constexpr (std::is_unsigned_v<T>) {
      if (op == ReduceOp::product) return combined<ReduceOp::product>(a, b);
      if (op == ReduceOp::bit_and) return combined<ReduceOp::bit_and>(a, b);
      if (op == ReduceOp::bit_or) return combined<ReduceOp::bit_or>(a, b);
      if (op == ReduceOp::bit_xor) return combined<ReduceOp::bit_xor>(a, b);
      if (op == ReduceOp::logical_and) return combined<ReduceOp::logical_and>(a, b);
      if (op == ReduceOp::logical_or) return combined<ReduceOp::logical_or>(a, b);
      if (op == ReduceOp::logical_xor) return combined<ReduceOp::logical_xor>(a, b);
    }
    return combined<ReduceOp::sum>(a, b);
  }
};

/// The same for a product of complex numbers, given as pairs of `T`.
template <class T>
struct MultiplyComplexArrays {
  T* result;
  const T* arrays;
  std::int64_t length;
  int count;

  COHORT_HOST_DEVICE void operator()(std::int64_t index) const {
    T real = arrays[2 * index];
    T imaginary = arrays[2 * index + 1];
    for (int array = 1; array < count; ++array) {
      const T* const factor = arrays + 2 * (array * length + index);
      const T next = real * factor[0] - imaginary * factor[1];
      imaginary = real * factor[1] + imaginary * factor[0];
      real = next;
    }
    result[2 * index] = real;
    result[2 * index + 1] = imaginary;
  }
};

template <class T>
struct DivideArray {
  T* data;
  T divisor;

  COHORT_HOST_DEVICE void operator()(std::int64_t index) const { data[index] /= divisor; }
};

}  // namespace cohort::detail::comm
