#pragma once

#include <cohort/model_parallel/enable.hpp>

namespace cohort::detail::model_parallel {

/// Attaches distributed autograd to an agent. Returns false if that has been done before.
bool enable_autograd(rpc::Agent& agent);

}  // namespace cohort::detail::model_parallel
