#pragma once

#include <memory>

#include <cohort/rpc/agent.hpp>

#include "model_parallel/contexts.hpp"

// The handlers that `enable_model_parallel` defines.

namespace cohort::detail::model_parallel {

void define_backward_calls(rpc::Engine& engine, const std::shared_ptr<Contexts>& contexts);
void define_gradient_call(rpc::Engine& engine);
void define_optimizer_calls(rpc::Agent& agent);
void define_module_calls(rpc::Agent& agent);

}  // namespace cohort::detail::model_parallel
