#include "tensor/gemm.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/array/dispatch.hpp"
#include "gpu/driver.hpp"
#include "tensor/cblas.hpp"
#include "tensor/shape.hpp"

namespace cohort::kernels {
namespace {

constexpr std::int64_t blas_limit = std::numeric_limits<int>::max();

/// A tensor's last two dimensions as BLAS wants them described.
class Matrices {
 public:
  Matrices(Tensor tensor, bool transpose) : tensor_(std::move(tensor)), transpose_(transpose) {
    const int last = tensor_.ndim() - 1;
    const std::int64_t rows = tensor_.shape()[last - 1];
    const std::int64_t columns = tensor_.shape()[last];
    const std::int64_t row_stride = tensor_.layout().strides()[last - 1];
    const std::int64_t column_stride = tensor_.layout().strides()[last];
    if (take_lines(rows, row_stride, columns, column_stride)) return;
    if (take_lines(columns, column_stride, rows, row_stride)) {
      transpose_ = !transpose_;
    } else {
      tensor_ = tensor_.clone();
      leading_ = columns;
    }
  }

  CBLAS_TRANSPOSE transpose() const { return transpose_ ? CblasTrans : CblasNoTrans; }
  int leading() const { return static_cast<int>(leading_); }

  /// The matrix that goes with the `index`th matrix of a result with shape `result`.
  template <class T>
  const T* at(const Shape& result, std::int64_t index) const {
    return static_cast<const T*>(tensor_.view().data()) + offset(result, index);
  }

  /// Where that matrix starts, in elements.
  std::int64_t offset(const Shape& result, std::int64_t index) const {
    std::int64_t first = 0;
    for (int back = 3; back <= tensor_.ndim(); ++back) {
      const std::int64_t extent = result[result.size() - back];
      const int dim = tensor_.ndim() - back;
      if (tensor_.shape()[dim] != 1) first += index % extent * tensor_.layout().strides()[dim];
      index /= extent;
    }
    return first;
  }

 private:
  /// Whether the matrix is `count` packed lines that do not overlap.
  bool take_lines(std::int64_t count, std::int64_t spacing, std::int64_t length,
                  std::int64_t stride) {
    leading_ = count == 1 ? length : spacing;
    return (stride == 1 || length == 1) && leading_ >= length && leading_ <= blas_limit;
  }

  Tensor tensor_;
  bool transpose_;
  std::int64_t leading_ = 0;
};

template <class T>
constexpr auto blas_gemm() {
  if constexpr (std::is_same_v<T, float>) {
    return cblas_sgemm;
  } else {
    return cblas_dgemm;
  }
}

/// Hands cuBLAS the longest runs of products whose operands are evenly spaced.
template <class T>
void multiply_on_gpu(const View& out, const Matrices& left, const Matrices& right, int k,
                     bool accumulate) {
  const Shape& shape = out.shape();
  const auto m = static_cast<int>(shape[shape.size() - 2]);
  const auto n = static_cast<int>(shape.back());
  const std::int64_t total = out.numel() / m / n;
  const auto spacings_after = [&](std::int64_t index) {
    return std::pair(left.offset(shape, index + 1) - left.offset(shape, index),
                     right.offset(shape, index + 1) - right.offset(shape, index));
  };
  for (std::int64_t first = 0; first < total;) {
    const auto spacings = spacings_after(first);
    const bool ascends = spacings.first >= 0 && spacings.second >= 0;
    int count = 1;
    while (ascends && first + count < total && count < blas_limit &&
           spacings_after(first + count - 1) == spacings) {
      ++count;
    }
    const auto operand = [&](const Matrices& matrices, std::int64_t spacing) {
      return detail::gpu::driver::Products::Operand{matrices.at<T>(shape, first),
                                                    matrices.transpose() == CblasTrans,
                                                    matrices.leading(), spacing};
    };
    detail::gpu::driver::multiply(
        {out.dtype(), m, n, k, operand(left, spacings.first), operand(right, spacings.second),
         static_cast<T*>(out.data()) + first * m * n, accumulate, count},
        out.stream());
    first += count;
  }
}

}  // namespace

void gemm(const Tensor& out, const Tensor& a, const Tensor& b, const GemmOptions& options) {
  for (const Tensor* operand : {&a, &b}) require_same_device("matmul", out, *operand);
  const std::int64_t m = out.size(-2);
  const std::int64_t n = out.size(-1);
  const std::int64_t k = a.size(options.transpose_a ? -2 : -1);
  if (out.numel() == 0 || k == 0) {
    if (!options.accumulate) out.fill(0);
    return;
  }
  if (std::max({m, n, k}) > blas_limit) {
    detail::fail("matmul: BLAS takes extents up to {}, but the shapes are {} and {}; slice them",
                 blas_limit, to_string(a.shape()), to_string(b.shape()));
  }
  const Matrices left(a, options.transpose_a);
  const Matrices right(b, options.transpose_b);
  detail::dispatch_real(out.dtype(), "matmul", [&]<class T>(T) {
    if (out.device() != Device::cpu) {
      return multiply_on_gpu<T>(out.mutable_view(), left, right, static_cast<int>(k),
                                options.accumulate);
    }
    T* result = static_cast<T*>(out.mutable_view().data());
    for (std::int64_t i = 0; i * m * n < out.numel(); ++i) {
      blas_gemm<T>()(CblasRowMajor, left.transpose(), right.transpose(), static_cast<int>(m),
                     static_cast<int>(n), static_cast<int>(k), T{1}, left.at<T>(out.shape(), i),
                     left.leading(), right.at<T>(out.shape(), i), right.leading(),
                     options.accumulate ? T{1} : T{0}, result + i * m * n, static_cast<int>(n));
    }
  });
}

}  // namespace cohort::kernels
