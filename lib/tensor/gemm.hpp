#pragma once

#include <cstdint>

#include <cohort/tensor/tensor.hpp>

namespace cohort::kernels {

struct GemmOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  bool accumulate = false;  ///< Adds to `out` instead of overwriting it.
};

/// Multiplies the matrices in the last two dimensions of `a` and `b` into the contiguous `out`,
/// to whose leading dimensions theirs broadcast. An operand is copied only if neither its rows nor
/// its columns are packed.
void gemm(const Tensor& out, const Tensor& a, const Tensor& b, const GemmOptions& options = {});

}  // namespace cohort::kernels
