#pragma once

#include <cohort/autograd/gradient.hpp>

#include "core/error/namespaces.hpp"

// What the layers above ask of a leaf, beside the public functions.

namespace cohort::detail::autograd {

/// Whether a layer has declared that this leaf's gradients are sparse.
bool expects_sparse_gradient(const Tensor& leaf);

/// The leaf's gradient, once its hook has allowed the use.
Gradient gradient_for(const Tensor& leaf, GradientUse use);

}  // namespace cohort::detail::autograd
