#pragma once

#include <memory>

#include "rpc/extension.hpp"

namespace cohort::detail::rpc {
class References;
}  // namespace cohort::detail::rpc

namespace cohort::detail::model_parallel {
/// Has the reads of an agent's tensors carry histories, in the contexts that `tracker` gives calls.
void track_reads(rpc::References& references, const std::shared_ptr<rpc::Tracker>& tracker);
}  // namespace cohort::detail::model_parallel
