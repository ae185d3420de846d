#pragma once

#include <cstdint>
#include <vector>

#include <cohort/tensor/tensor.hpp>

// Differentiable operations, with PyTorch's meanings. Those that compute take float32 or float64,
// the same for all operands; those that rearrange take any dtype. Negative dimensions count from
// the end.

namespace cohort {

/// Element-wise arithmetic. Shapes broadcast by NumPy's rules, and a scalar takes the tensor's
/// dtype.
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator/(const Tensor& a, const Tensor& b);
Tensor operator+(const Tensor& a, double b);
Tensor operator-(const Tensor& a, double b);
Tensor operator*(const Tensor& a, double b);
Tensor operator/(const Tensor& a, double b);
Tensor operator+(double a, const Tensor& b);
Tensor operator-(double a, const Tensor& b);
Tensor operator*(double a, const Tensor& b);
Tensor operator/(double a, const Tensor& b);
Tensor operator-(const Tensor& x);

/// Element-wise functions, as in `<cmath>`.
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor pow(const Tensor& base, double exponent);
Tensor pow(const Tensor& base, const Tensor& exponent);

/// Limits each element to [`low`, `high`]. A bound may be infinite.
Tensor clamp(const Tensor& x, double low, double high);

/// Activations. `gelu` is the exact form, with the error function.
Tensor relu(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor gelu(const Tensor& x);

/// Exponentials normalised along `dim`, and their logarithms. Large inputs do not overflow.
Tensor softmax(const Tensor& x, int dim);
Tensor log_softmax(const Tensor& x, int dim);

/// The matrix product over the last two dimensions; any before them broadcast. A vector counts as
/// a row on the left and as a column on the right.
Tensor matmul(const Tensor& a, const Tensor& b);

/// `input` [..., in] times the transpose of `weight` [out, in], plus `bias` [out] if it is defined.
Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {});

/// Options of `sum`, `mean` and `argmax`.
struct DimOptions {
  bool keepdim = false;  ///< Leaves each reduced dimension in the result, with extent 1.
};

/// The sum of all elements, or along the listed dimensions. It accumulates in float64.
Tensor sum(const Tensor& x);
Tensor sum(const Tensor& x, const Dims& dims, const DimOptions& options = {});

/// The mean likewise. That of no elements is NaN.
Tensor mean(const Tensor& x);
Tensor mean(const Tensor& x, const Dims& dims, const DimOptions& options = {});

/// The int64 position of the first maximum along `dim`; NaN counts as largest. It has no gradient.
Tensor argmax(const Tensor& x, int dim, const DimOptions& options = {});

/// The same elements in another shape, of which one extent may be -1 to have it inferred. The
/// result shares the storage of a contiguous argument.
Tensor reshape(const Tensor& x, const Shape& shape);

/// Swaps two dimensions, sharing storage.
Tensor transpose(const Tensor& x, int dim0 = -2, int dim1 = -1);

/// Python's `begin:end:step` along `dim`, sharing storage: negative bounds count from the end, and
/// bounds beyond an end stop there. `step` must be positive.
Tensor slice(const Tensor& x, int dim, std::int64_t begin, std::int64_t end, std::int64_t step = 1);

/// Joins tensors along `dim`. Their dtypes and other extents must agree.
Tensor concatenate(const std::vector<Tensor>& parts, int dim = 0);

/// Converts the elements, or returns `x` itself if it has that dtype. Gradients flow between
/// float32 and float64; an integer or boolean result has none.
Tensor cast(const Tensor& x, DType dtype);

}  // namespace cohort
