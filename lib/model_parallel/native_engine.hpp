#pragma once

#include "model_parallel/local_engine.hpp"
#include "model_parallel/open_contexts.hpp"

// Cohort's own autograd as a `LocalEngine`.

namespace cohort::detail::model_parallel {

/// The tensor's history. It does not keep the elements alive, unless the tensor is a leaf.
History history_of(const Tensor& tensor);

/// The same for a tensor at which a pass starts.
History root_history_of(const Tensor& tensor);

/// Makes a tensor that has just arrived a leaf whose gradient goes back to its origin.
void cut_at(const Tensor& arrived, Origin origin);

/// Marks a tensor that has just arrived without its history, if it could have had one.
void mark_untracked(const Tensor& arrived, std::shared_ptr<const UntrackedOrigin> origin);

}  // namespace cohort::detail::model_parallel
