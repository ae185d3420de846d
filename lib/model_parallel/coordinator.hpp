#pragma once

#include "model_parallel/local_engine.hpp"

namespace cohort::detail {

class ContextState;

struct Root {
  History history;
  Gradient seed;
};

/// Runs a backward pass on all the ranks that it reaches, and blocks until they have finished.
/// `context` must be the current one. This rank's `engine` runs on the calling thread alone, so it
/// may start collectives.
void coordinate_backward(ContextState& context, std::unique_ptr<LocalEngine> engine,
                         std::vector<Root> roots, const BackwardOptions& options);

}  // namespace cohort::detail
