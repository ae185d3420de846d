#pragma once

#include <cstdint>
#include <string_view>

#include <cohort/tensor/tensor.hpp>

#include "core/report.hpp"
#include "core/simd.hpp"
#include "tensor/shape.hpp"

namespace cohort::kernels {

/// Which rows meet: entry i takes row `from[i]` to row `to[i]`. Both are contiguous int64 and in
/// range. One may be undefined, and then stands for 0, 1, 2, ...
struct Routes {
  Tensor to{};
  Tensor from{};
};

/// The scatter primitive: replaces each element of a target row by `combine(it, source's)`.
/// Entries that share a target apply in their order, so the result is deterministic.
/// A row is an index of the first dimension, and `target` is contiguous.
template <class T, class Combine>
void scatter(const Combine& combine, const Tensor& target, const Tensor& source,
             const Routes& routes) {
  detail::require_host(target.device(), "a scatter");
  if (target.numel() == 0) return;
  const auto numbers = [](const Tensor& rows) {
    return rows.defined() ? static_cast<const std::int64_t*>(rows.view().data()) : nullptr;
  };
  const Tensor packed = contiguous(source);
  detail::vectorized([combine, to = numbers(routes.to), from = numbers(routes.from),
                      count = (routes.to.defined() ? routes.to : routes.from).numel(),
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
void scatter_add(const Tensor& target, const Tensor& source, const Routes& routes);

/// The listed rows of a real or int64 tensor.
Tensor gather(const Tensor& source, const Tensor& rows);

/// A flat int64 copy of integers of any dtype, each checked to lie in [0, `bound`). `noun` names
/// one of them in the error.
Tensor checked_indices(std::string_view operation, std::string_view noun, const Tensor& indices,
                       std::int64_t bound);

struct DistinctRows {
  Tensor rows;   ///< Ascending.
  Tensor slots;  ///< Where each of the original entries is found in `rows`.
};
DistinctRows distinct_rows(const Tensor& rows);

}  // namespace cohort::kernels
