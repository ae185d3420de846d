#pragma once

#include <cstdint>
#include <string_view>

#include <cohort/tensor/tensor.hpp>

/// Operations on values alone. They record no history, and trust callers to have checked their
/// arguments, unless they take the name of an operation to complain in.
namespace cohort::kernels {

/// `dim` as an index into `shape`, where a negative one counts from the end.
int resolve_dim(std::string_view operation, const Shape& shape, std::int64_t dim);

/// The shape that both broadcast to, by NumPy's rules.
Shape broadcast_shapes(std::string_view operation, const Shape& a, const Shape& b);

/// Dimensions `begin` to `end` - 1 of a shape or its strides.
Dims subrange(const Dims& dims, int begin, int end);

void require_same_device(std::string_view operation, const Tensor& a, const Tensor& b);

/// Checks that both are float32, or both float64, and on one device.
void require_same_real(std::string_view operation, const Tensor& a, const Tensor& b);

/// Another arrangement of the same storage, starting `skipped` elements after `tensor` does.
Tensor alias(const Tensor& tensor, const Shape& shape, const Strides& strides,
             std::int64_t skipped = 0);

// These four return the argument itself if it needs no change.
Tensor contiguous(const Tensor& tensor);
Tensor converted(const Tensor& tensor, DType dtype);
Tensor moved(const Tensor& tensor, Device device);
Tensor reshaped(const Tensor& tensor, const Shape& shape);

// These share the argument's storage.
Tensor expanded(const Tensor& tensor, const Shape& shape);
Tensor transposed(const Tensor& tensor, int dim0, int dim1);
Tensor sliced(const Tensor& tensor, int dim, std::int64_t begin, std::int64_t count,
              std::int64_t step = 1);

}  // namespace cohort::kernels
