#pragma once

#include <cohort/core/memory.hpp>

#include "comm/base/bytes.hpp"
#include "comm/base/reduction.hpp"
#include "core/array/copy.hpp"

namespace cohort::detail::comm {

/// Scratch for a window of partial results. They travel in the accumulator's dtype, so that they
/// are rounded once, as they are within a host.
class Accumulation {
 public:
  explicit Accumulation(const Reduction& reduction) noexcept
      : narrow_(reduction.dtype), wide_{reduction.accumulator(), reduction.op, reduction.divisor} {}

  bool widens() const noexcept { return wide_.dtype != narrow_; }

  /// The reduction that applies to accumulators.
  const Reduction& reduction() const noexcept { return wide_; }

  /// How many bytes of input fill a window.
  std::size_t window_bytes() const noexcept { return (std::size_t{4} << 20) / growth(); }

  /// Room for the accumulators of `input`.
  Bytes scratch_for(Bytes input) {
    const std::size_t size = input.size() * growth();
    if (scratch_.size < size) scratch_ = host_pool().allocate(size);
    return {scratch_.data.get(), size};
  }

  /// `input` itself, or its conversion in the scratch.
  Bytes widen(Bytes input) {
    if (!widens()) return input;
    const Bytes wide = scratch_for(input);
    convert(wide.data(), wide_.dtype, input.data(), narrow_, count_of(wide));
    return wide;
  }

  /// Stores finished accumulators, unless they are in place already.
  void narrow(Bytes wide, std::byte* output) const {
    if (wide.data() != output) convert(output, narrow_, wide.data(), wide_.dtype, count_of(wide));
  }

 private:
  std::size_t growth() const noexcept { return size_of(wide_.dtype) / size_of(narrow_); }
  std::int64_t count_of(Bytes wide) const noexcept {
    return static_cast<std::int64_t>(wide.size() / size_of(wide_.dtype));
  }

  DType narrow_;
  Reduction wide_;
  Block scratch_;
};

}  // namespace cohort::detail::comm
