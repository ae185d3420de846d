#pragma once

#include <cohort/tensor/tensor.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::autograd {

/// What softmax, its logarithm and cross-entropy have in common. None has history.
struct SoftmaxTerms {
  Tensor shifted;       ///< The input less its maximum along the dimension, so nothing overflows.
  Tensor exponentials;  ///< Of `shifted`.
  Tensor totals;        ///< Their sums along the dimension.
};

SoftmaxTerms softmax_terms(const Tensor& x, int dim);

}  // namespace cohort::detail::autograd
