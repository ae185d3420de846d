#include "tensor/shape.hpp"

#include <utility>

#include "core/array/dispatch.hpp"
#include "gpu/copy.hpp"
#include "tensor/access.hpp"

namespace cohort::kernels {

using detail::fail;

int resolve_dim(std::string_view operation, const Shape& shape, std::int64_t dim) {
  if (dim < -shape.size() || dim >= shape.size()) {
    fail("{}: shape {} has no dimension {}", operation, to_string(shape), dim);
  }
  return static_cast<int>(dim < 0 ? dim + shape.size() : dim);
}

Shape broadcast_shapes(std::string_view operation, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (int dim = 0; dim < shorter.size(); ++dim) {
    std::int64_t& extent = result[result.size() - shorter.size() + dim];
    if (extent == 1) {
      extent = shorter[dim];
    } else if (shorter[dim] != extent && shorter[dim] != 1) {
      fail("{}: shapes {} and {} do not broadcast: from the right, extents must be equal or 1",
           operation, to_string(a), to_string(b));
    }
  }
  return result;
}

Dims subrange(const Dims& dims, int begin, int end) {
  Dims result;
  for (int dim = begin; dim < end; ++dim) result.push_back(dims[dim]);
  return result;
}

void require_same_device(std::string_view operation, const Tensor& a, const Tensor& b) {
  if (a.device() != b.device()) {
    fail("{}: {} is on {} and {} is on {}; move one with to()", operation, to_string(a.layout()),
         to_string(a.device()), to_string(b.layout()), to_string(b.device()));
  }
}

void require_same_real(std::string_view operation, const Tensor& a, const Tensor& b) {
  detail::require_real(a.dtype(), operation);
  require_same_device(operation, a, b);
  if (a.dtype() != b.dtype()) {
    fail("{}: {} and {} differ in dtype; convert one with cast()", operation, to_string(a.layout()),
         to_string(b.layout()));
  }
}

Tensor alias(const Tensor& tensor, const Shape& shape, const Strides& strides,
             std::int64_t skipped) {
  const auto width = static_cast<std::int64_t>(size_of(tensor.dtype()));
  return {tensor.storage(), Layout(tensor.dtype(), shape, strides),
          detail::tensor::TensorAccess::data(tensor).offset + skipped * width};
}

Tensor contiguous(const Tensor& tensor) { return tensor.is_contiguous() ? tensor : tensor.clone(); }

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result = Tensor::empty(tensor.shape(), dtype, tensor.device());
  detail::gpu::copy(result.mutable_view(), tensor.view());
  return result;
}

Tensor moved(const Tensor& tensor, Device device) {
  if (tensor.device() == device) return tensor;
  Tensor result = Tensor::empty(tensor.shape(), tensor.dtype(), device);
  detail::gpu::copy(result.mutable_view(), tensor.view());
  return result;
}

Tensor reshaped(const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() == shape) return tensor;
  return alias(contiguous(tensor), shape, row_major_strides(shape));
}

Tensor expanded(const Tensor& tensor, const Shape& shape) {
  Strides strides = shape;
  for (int dim = 0; dim < shape.size(); ++dim) {
    const int own = dim - (shape.size() - tensor.ndim());
    strides[dim] = own < 0 || tensor.shape()[own] == 1 ? 0 : tensor.layout().strides()[own];
  }
  return alias(tensor, shape, strides);
}

Tensor transposed(const Tensor& tensor, int dim0, int dim1) {
  Shape shape = tensor.shape();
  Strides strides = tensor.layout().strides();
  std::swap(shape[dim0], shape[dim1]);
  std::swap(strides[dim0], strides[dim1]);
  return alias(tensor, shape, strides);
}

Tensor sliced(const Tensor& tensor, int dim, std::int64_t begin, std::int64_t count,
              std::int64_t step) {
  Shape shape = tensor.shape();
  Strides strides = tensor.layout().strides();
  const std::int64_t skipped = begin * strides[dim];
  shape[dim] = count;
  if (count > 1) strides[dim] *= step;  // An unused step may be large enough to overflow.
  return alias(tensor, shape, strides, skipped);
}

}  // namespace cohort::kernels
