#pragma once

#include "model_parallel/local_engine.hpp"

// Cohort's own autograd as a `LocalEngine`.

namespace cohort::detail {

class ContextState;

/// It does not keep the tensor's elements alive, unless that is a leaf.
History history_of(const Tensor& tensor);

/// Makes a tensor that has just arrived a leaf whose gradient goes back along `edge`.
void cut_at(const Tensor& arrived, std::uint64_t context, CutEdge edge);

/// Where a rank's share of a pass runs.
enum class Site : std::uint8_t { caller, handlers };

/// It leaves the gradients of leaves in `context`, which must outlive it.
std::unique_ptr<LocalEngine> native_engine(ContextState& context, const BackwardOptions& options,
                                           Site site);

}  // namespace cohort::detail
