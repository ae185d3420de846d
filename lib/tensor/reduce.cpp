#include "tensor/reduce.hpp"

#include <utility>

#include "tensor/elementwise.hpp"
#include "tensor/row_reduction.hpp"

namespace cohort::kernels {
namespace {

/// Reduces dimensions `begin` to `end` - 1.
template <class Out, class T, class Reducer>
Tensor reduce_dims(const Reducer& reducer, const Tensor& tensor, int begin, int end) {
  Rows rows;
  Shape shape = tensor.shape();
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (dim < begin) {
      rows.outer *= shape[dim];
    } else if (dim < end) {
      rows.extent *= std::exchange(shape[dim], 1);
    } else {
      rows.inner *= shape[dim];
    }
  }
  Tensor result = Tensor::empty(shape, dtype_of<Out>, tensor.device());
  reduce_rows<Out, T>(reducer, result.mutable_view(), contiguous(tensor).view(), rows);
  return result;
}

/// One pass for each run of neighbouring dimensions. The last pass divides.
Tensor scaled_sum(const Tensor& tensor, DimSet dims, double divisor) {
  if (dims.none()) return tensor.clone();
  return detail::dispatch_real(tensor.dtype(), "sum", [&]<class T>(T) {
    Tensor result = tensor;
    for (int begin = 0; dims.any(); ++begin) {
      int end = begin;
      while (end < tensor.ndim() && dims[end]) dims[end++] = false;
      if (end > begin)
        result = reduce_dims<T, T>(Sum{dims.any() ? 1 : divisor}, result, begin, end);
    }
    return result;
  });
}

}  // namespace

Tensor sum_over(const Tensor& tensor, DimSet dims) { return scaled_sum(tensor, dims, 1); }

Tensor mean_over(const Tensor& tensor, DimSet dims) {
  return scaled_sum(tensor, dims, static_cast<double>(reduced_count(tensor.shape(), dims)));
}

Tensor max_over(const Tensor& tensor, int dim) {
  return detail::dispatch_real(tensor.dtype(), "max", [&]<class T>(T) {
    return reduce_dims<T, T>(Max<T>{}, tensor, dim, dim + 1);
  });
}

Tensor argmax_over(const Tensor& tensor, int dim) {
  return detail::dispatch_real(tensor.dtype(), "argmax", [&]<class T>(T) {
    return reduce_dims<std::int64_t, T>(ArgMax<T>{}, tensor, dim, dim + 1);
  });
}

Tensor sum_to_shape(const Tensor& tensor, const Shape& shape) {
  const int added = tensor.ndim() - shape.size();
  DimSet dims;
  for (int dim = 0; dim < tensor.ndim(); ++dim) {
    dims[dim] = tensor.shape()[dim] != (dim < added ? 1 : shape[dim - added]);
  }
  return reshaped(dims.any() ? sum_over(tensor, dims) : tensor, shape);
}

std::int64_t reduced_count(const Shape& shape, DimSet dims) {
  std::int64_t count = 1;
  for (int dim = 0; dim < shape.size(); ++dim) count *= dims[dim] ? shape[dim] : 1;
  return count;
}

}  // namespace cohort::kernels
