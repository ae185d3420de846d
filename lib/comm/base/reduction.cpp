#include "comm/base/reduction.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "comm/base/reduction_loops.hpp"
#include "core/array/copy.hpp"
#include "core/error/report.hpp"
#include "core/os/prefetch.hpp"

namespace cohort {

std::string to_string(ReduceOp op) {
  constexpr std::array names{"sum",         "product",    "min",        "max",
                             "average",     "bit_and",    "bit_or",     "bit_xor",
                             "logical_and", "logical_or", "logical_xor"};
  const auto index = static_cast<std::size_t>(op);
  return index < names.size() ? names[index] : fmt::format("ReduceOp({})", index);
}

namespace detail::comm {
namespace {

// Small enough that a block stays in the L1 cache between the passes over it.
constexpr std::size_t block_bytes = 4096;

bool is_logical(ReduceOp op) { return op >= ReduceOp::logical_and; }

/// One source's elements as accumulators, converted into `stage` if need be.
const std::byte* widened(const Reduction& reduction, const std::byte* source, std::byte* stage,
                         std::int64_t count) {
  if (reduction.accumulator() == reduction.dtype) return source;
  convert(stage, reduction.accumulator(), source, reduction.dtype, count);
  return stage;
}

void reduce_in_blocks(const Reduction& reduction, std::span<const std::byte* const> sources,
                      std::span<std::byte* const> destinations, std::size_t bytes,
                      std::span<const double> weights) {
  const DType wide = reduction.accumulator();
  const CombineLoop combine = combine_loop(wide, reduction.op, !weights.empty());
  const std::size_t width = size_of(reduction.dtype);
  const std::size_t step = block_bytes / size_of(wide) * width;
  alignas(64) std::array<std::byte, block_bytes> total;
  alignas(64) std::array<std::byte, block_bytes> stage;

  for (std::size_t at = 0; at < bytes; at += step) {
    const std::size_t size = std::min(step, bytes - at);
    const auto count = static_cast<std::int64_t>(size / width);
    const std::byte* so_far = widened(reduction, sources[0] + at, total.data(), count);
    double so_far_weight = weights.empty() ? 1 : weights[0];
    for (std::size_t i = 1; i < sources.size(); ++i) {
      const std::byte* next = widened(reduction, sources[i] + at, stage.data(), count);
      combine({total.data(), nullptr, so_far, next, count, so_far_weight,
               weights.empty() ? 1 : weights[i]});
      so_far = total.data();
      so_far_weight = 1;
    }
    if (sources.size() == 1 && is_logical(reduction.op)) {
      combine_loop(wide, ReduceOp::logical_or,
                   false)({total.data(), nullptr, so_far, so_far, count});
      so_far = total.data();
    }
    if (so_far_weight != 1 || reduction.divisor != 1) {
      scale(wide, total.data(), so_far, count, so_far_weight, reduction.divisor);
      so_far = total.data();
    }
    if (wide != reduction.dtype) {
      convert(stage.data(), reduction.dtype, so_far, wide, count);
      so_far = stage.data();
    }
    for (std::byte* destination : destinations) {
      if (destination + at != so_far) std::memcpy(destination + at, so_far, size);
    }
  }
}

}  // namespace

DType Reduction::accumulator() const noexcept {
  if (dtype == DType::float16 || dtype == DType::bfloat16) return DType::float32;
  if (divisor != 1 && is_integer(dtype) && size_of(dtype) < 8) return DType::int64;
  return dtype;
}

Reduction make_reduction(std::string_view operation, DType dtype, ReduceOp op, int ranks) {
  const bool ordered = op == ReduceOp::min || op == ReduceOp::max;
  const bool on_bits = op >= ReduceOp::bit_and;
  if (op > ReduceOp::logical_xor || (on_bits && dtype > DType::uint64) ||
      (ordered && is_complex(dtype)) || (op == ReduceOp::average && dtype == DType::boolean)) {
    fail("{}: {} is not defined for {}", operation, to_string(op), to_string(dtype));
  }
  if (op == ReduceOp::average) return {dtype, ReduceOp::sum, ranks};
  return {dtype, op, 1};
}

void reduce(const Reduction& reduction, std::span<const std::byte* const> sources,
            std::span<std::byte* const> destinations, std::size_t bytes,
            std::span<const double> weights, const std::byte* foreign) {
  const bool one_pass = sources.size() == 2 && !destinations.empty() && destinations.size() <= 2 &&
                        reduction.divisor == 1 && reduction.accumulator() == reduction.dtype;
  if (!one_pass) return reduce_in_blocks(reduction, sources, destinations, bytes, weights);
  const bool weighted = !weights.empty();
  combine_loop(reduction.dtype, reduction.op, weighted)(
      {destinations[0], destinations.size() == 2 ? destinations[1] : nullptr, sources[0],
       sources[1], static_cast<std::int64_t>(bytes / size_of(reduction.dtype)),
       weighted ? weights[0] : 1, weighted ? weights[1] : 1,
       write_prefetch_helps() ? foreign : nullptr});
}

void reduce_pair(const Reduction& reduction, std::byte* to, const std::byte* a, const std::byte* b,
                 std::size_t bytes) {
  const std::array sources{a, b};
  reduce(reduction, sources, {&to, 1}, bytes);
}

void reduce_alone(const Reduction& reduction, std::span<std::byte> data, double weight) {
  if (weight == 1 && reduction.divisor == 1 && !is_logical(reduction.op)) return;
  std::byte* const array = data.data();
  reduce(reduction, {&array, 1}, {&array, 1}, data.size(), {&weight, weight == 1 ? 0U : 1U});
}

}  // namespace detail::comm
}  // namespace cohort
