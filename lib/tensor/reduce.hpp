#pragma once

#include <bitset>

#include <cohort/tensor/tensor.hpp>

namespace cohort::kernels {

using DimSet = std::bitset<Dims::capacity>;

inline DimSet only(int dim) { return DimSet().set(static_cast<std::size_t>(dim)); }

// Each takes a real tensor, and leaves the reduced dimensions in the result with extent 1.

/// Accumulates in float64, in an order that depends on the shape alone.
Tensor sum_over(const Tensor& tensor, DimSet dims);
Tensor mean_over(const Tensor& tensor, DimSet dims);
Tensor max_over(const Tensor& tensor, int dim);

/// The int64 position of the first NaN or, without one, of the first maximum.
Tensor argmax_over(const Tensor& tensor, int dim);

/// Undoes a broadcast from `shape`, by summing. The result has that shape.
Tensor sum_to_shape(const Tensor& tensor, const Shape& shape);

/// How many elements each result of a reduction covers.
std::int64_t reduced_count(const Shape& shape, DimSet dims);

}  // namespace cohort::kernels
