#pragma once

#include <cohort/core/view.hpp>

#include "comm/base/bytes.hpp"
#include "comm/base/reduction.hpp"

// The arithmetic of reductions on contiguous GPU memory. Each call only queues work on `stream`.

namespace cohort::detail::comm {

inline View gpu_view(Bytes bytes, DType dtype, Stream stream = {}) {
  return {bytes.data(), Layout(dtype, {bytes.size() / size_of(dtype)}), Device::cuda, stream};
}

/// Combines `count` arrays as large as `result`, which lie one after another, in order. It is for
/// the reductions that NCCL lacks, takes an accumulator dtype, and ignores the divisor.
void combine_on_gpu(const Reduction& reduction, Bytes result, const std::byte* arrays, int count,
                    Stream stream);

/// For an accumulator dtype. Integers round toward zero.
void divide_on_gpu(DType dtype, Bytes data, std::int64_t divisor, Stream stream);

/// `to = from * factor`, converted. Only floating-point dtypes take a factor.
void convert_on_gpu(const View& to, const ConstView& from, Stream stream, double factor = 1);

}  // namespace cohort::detail::comm
