#pragma once

#include <cstddef>
#include <cstdint>

#include <cohort/comm/reduce_op.hpp>
#include <cohort/core/dtype.hpp>

namespace cohort::detail::comm {

/// `to = also = a op b`, for arrays that are either apart or the very same.
struct Combination {
  std::byte* to;
  std::byte* also;  ///< May be null.
  const std::byte* a;
  const std::byte* b;
  std::int64_t count;
  double a_weight = 1;
  double b_weight = 1;
  const std::byte* prefetched = nullptr;  ///< An array to pass to `prefetch_each_line`, if any.
};

using CombineLoop = void (*)(const Combination&);

/// The vector loop for an accumulator dtype. Only a floating-point sum can be `weighted`.
CombineLoop combine_loop(DType dtype, ReduceOp op, bool weighted);

/// `to = from * weight / divisor`. Integers take no weight, and round toward zero.
void scale(DType dtype, std::byte* to, const std::byte* from, std::int64_t count, double weight,
           std::int64_t divisor);

}  // namespace cohort::detail::comm
