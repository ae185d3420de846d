#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <cohort/comm/reduce_op.hpp>
#include <cohort/core/dtype.hpp>

namespace cohort::detail::comm {

struct Reduction {
  DType dtype = DType::float32;
  ReduceOp op = ReduceOp::sum;  ///< Never `average`, which is a sum with a divisor.
  std::int64_t divisor = 1;

  /// The same without the division, for a stage that sees only some ranks.
  Reduction partial() const noexcept { return {dtype, op, 1}; }

  /// The dtype of intermediate results: wider where rounding or overflow would depend on the path.
  DType accumulator() const noexcept;
};

/// Throws `ArgumentError` if `op` has no meaning for `dtype`.
Reduction make_reduction(std::string_view operation, DType dtype, ReduceOp op, int ranks);

/// Combines the sources in order, element by element, and writes the result to every destination. A
/// destination may be one of the sources. `weights`, for a floating-point sum, is empty or has a
/// factor for each source. `foreign` may name a destination that another core has just written,
/// whose cache lines are then prefetched for writing.
void reduce(const Reduction& reduction, std::span<const std::byte* const> sources,
            std::span<std::byte* const> destinations, std::size_t bytes,
            std::span<const double> weights = {}, const std::byte* foreign = nullptr);

/// `to = a op b`, where `to` may be either.
void reduce_pair(const Reduction& reduction, std::byte* to, const std::byte* a, const std::byte* b,
                 std::size_t bytes);

/// Applies `weight` and the divisor in place: the reduction of a single source.
void reduce_alone(const Reduction& reduction, std::span<std::byte> data, double weight = 1);

}  // namespace cohort::detail::comm
