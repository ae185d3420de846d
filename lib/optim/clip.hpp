#pragma once

#include <vector>

#include <cohort/autograd/gradient.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::optim {

void require_finite_norm(double norm);

/// Scales real gradients whose norm, a float64 scalar, is above `max_norm` down to that. It waits
/// for a GPU only if the norm is there and a gradient is not.
void clip_to(const std::vector<Gradient>& gradients, const Tensor& norm, double max_norm);

}  // namespace cohort::detail::optim
