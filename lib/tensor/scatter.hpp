#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <cohort/tensor/tensor.hpp>

#include "core/error/report.hpp"
#include "core/os/simd.hpp"
#include "gpu/kernel.hpp"
#include "tensor/scatter_kernels.hpp"
#include "tensor/shape.hpp"

namespace cohort::kernels {

/// Maps source rows to target rows: entry i takes row `from[i]` to row `to[i]`. Both are contiguous
/// int64 and in range. One may be undefined, and then stands for 0, 1, 2, ... On a GPU, an entry
/// that goes to `no_row` is left out.
struct RowMapping {
  Tensor to{};
  Tensor from{};
  bool grouped = false;  ///< Whether entries that share a target are neighbours. It saves a sort.
};

/// The elements of a contiguous int64 tensor, or null for an undefined one.
inline const std::int64_t* numbers_of(const Tensor& rows) {
  return rows.defined() ? static_cast<const std::int64_t*>(rows.view().data()) : nullptr;
}

/// The result of a stable sort on the GPU.
struct SortedRows {
  Tensor rows;
  Tensor entries;  ///< Where each came from.
};
SortedRows sort_on_gpu(const Tensor& rows);

template <class T, class Combine>
void scatter_on_gpu(const Combine& combine, const Tensor& target, const Tensor& source,
                    const RowMapping& mapping) {
  const bool needs_sort = mapping.to.defined() && !mapping.grouped;
  const SortedRows sorted = needs_sort ? sort_on_gpu(mapping.to) : SortedRows{mapping.to, {}};
  const std::int64_t count = (mapping.to.defined() ? mapping.to : mapping.from).numel();
  const std::int64_t width = target.numel() / target.size(0);
  const View out = target.mutable_view();
  detail::gpu::for_each(
      out.stream(), count * width,
      ScatterElement<T, Combine>{
          combine, static_cast<T*>(out.data()), static_cast<const T*>(source.view().data()),
          numbers_of(sorted.rows), numbers_of(sorted.entries), numbers_of(mapping.from), count,
          width, target.size(0), source.size(0)});
}

/// The scatter primitive: replaces each element of a target row by `combine(it, source's)`.
/// Entries that share a target apply in their order, so the result is deterministic.
/// A row is an index of the first dimension, and `target` is contiguous.
template <class T, class Combine>
void scatter(const Combine& combine, const Tensor& target, const Tensor& source,
             const RowMapping& mapping) {
  for (const Tensor* operand : {&source, &mapping.to, &mapping.from}) {
    if (operand->defined()) require_same_device("a scatter", target, *operand);
  }
  if (target.numel() == 0) return;
  const Tensor packed = contiguous(source);
  if (target.device() != Device::cpu) return scatter_on_gpu<T>(combine, target, packed, mapping);
  detail::vectorized([combine, to = numbers_of(mapping.to), from = numbers_of(mapping.from),
                      count = (mapping.to.defined() ? mapping.to : mapping.from).numel(),
                      width = target.numel() / target.size(0),
                      out = static_cast<T*>(target.mutable_view().data()),
                      in = static_cast<const T*>(packed.view().data())] {
    for (std::int64_t entry = 0; entry < count; ++entry) {
      T* out_row = out + (to != nullptr ? to[entry] : entry) * width;
      const T* in_row = in + (from != nullptr ? from[entry] : entry) * width;
      COHORT_INDEPENDENT
      for (std::int64_t i = 0; i < width; ++i) out_row[i] = combine(out_row[i], in_row[i]);
    }
  });
}

/// `scatter` with addition, for real tensors.
void scatter_add(const Tensor& target, const Tensor& source, const RowMapping& mapping);

/// The listed rows of a real or int64 tensor.
Tensor gather(const Tensor& source, const Tensor& rows);

/// A flat int64 copy of integers of any dtype, each checked to lie in [0, `bound`). `noun` names
/// one of them in the error. On a GPU the error comes from a later call, and the copy has a 0.
Tensor checked_indices(std::string_view operation, std::string_view noun, const Tensor& indices,
                       std::int64_t bound);

/// Queues a check of contiguous int64 numbers. `message` is as `gpu::fault_reporter` takes it.
void check_on_gpu(std::string_view operation, const std::string& message, const ConstView& numbers,
                  IndexRule rule, std::int64_t bound);

/// The same for the rows of a sparse gradient.
void check_rows_on_gpu(std::string_view operation, const ConstView& rows, std::int64_t bound);

struct DistinctRows {
  Tensor rows;   ///< Ascending. On a GPU, `no_row` fills them up to the most that there could be.
  Tensor slots;  ///< Where each of the original entries is found in `rows`.
};

/// For rows below `bound`.
DistinctRows distinct_rows(const Tensor& rows, std::int64_t bound);

}  // namespace cohort::kernels
