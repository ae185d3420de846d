#pragma once

namespace cohort::rpc {
class Agent;
}

namespace cohort::detail::model_parallel {

/// Define the owner's side of `DistributedOptimizer` and of `RemoteModule`.
void define_optimizer_calls(rpc::Agent& agent);
void define_module_calls(rpc::Agent& agent);

}  // namespace cohort::detail::model_parallel
