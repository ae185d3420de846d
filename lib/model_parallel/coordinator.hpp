#pragma once

#include <cohort/model_parallel/autograd_context.hpp>

#include "model_parallel/local_engine.hpp"

namespace cohort::detail::model_parallel {

struct Root {
  History history;
  Gradient seed;
};

/// Runs a backward pass on all the ranks that it reaches, and blocks until they have finished.
/// This rank's engine runs on the calling thread alone, so it may start collectives.
void coordinate_backward(const AutogradContext& in, std::vector<Root> roots,
                         const BackwardOptions& options);

}  // namespace cohort::detail::model_parallel
