#pragma once

#include <cstdint>

#include <cohort/tensor/tensor.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::surrogate {

/// Rows that the kernels take at a time. Multiples of it go fastest.
inline constexpr std::int64_t kernel_rows = 6;

/// One product, `out = in * weights + bias`, for `rows` rows.
template <class T>
struct Product {
  const T* in;
  std::int64_t in_stride;
  T* out;  ///< Its rows are `width` apart.
  std::int64_t rows;
  bool rectify;  ///< Whether to apply ReLU on the way out.

  const T* weights = nullptr;
  const T* bias = nullptr;
  std::int64_t depth = 0;
  std::int64_t width = 0;
};

/// An affine map, with its weights laid out once in the order in which this CPU's kernel reads
/// them: in panels a few vectors wide, each running through all inputs.
///
/// Every result is the bias plus its products in the inputs' order, so it does not depend on the
/// other rows. AVX2 and AVX-512 fuse each multiply and add, and give the same bits.
template <class T>
class PackedLayer {
 public:
  /// `weight` is [outputs, inputs]. `bias` may be undefined.
  PackedLayer(const Tensor& weight, const Tensor& bias);

  /// The outputs, rounded up to whole vectors. The extra ones are zeros.
  std::int64_t width() const noexcept { return width_; }

  /// Fills in the layer's part of `product`, and computes it.
  void multiply(Product<T> product) const noexcept;

 private:
  void (*kernel_)(const Product<T>&) = nullptr;
  std::int64_t depth_;
  std::int64_t width_ = 0;
  Block memory_;  ///< The bias, and then the panels.
};

}  // namespace cohort::detail::surrogate
