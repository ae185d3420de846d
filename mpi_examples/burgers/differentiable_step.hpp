#pragma once

#include <cohort/tensor/tensor.hpp>

#include "solver.hpp"

namespace burgers {

/// One step of the solver, as an operation of autograd. `u` has the strip's cells and `nu` is one
/// number, both in float64. `strip` must outlive the result's history.
///
/// It is collective, and so is its backward pass. Each rank calls `backward` on its own term of a
/// loss that is the sum over the ranks. `u` then gets the gradient of the whole sum. `nu`, of which
/// every rank has a copy, gets this rank's share of it, for the caller to add up.
cohort::Tensor differentiable_step(const Strip& strip, const cohort::Tensor& u,
                                   const cohort::Tensor& nu);

}  // namespace burgers
