#pragma once

namespace cohort {

namespace rpc {
class Agent;
}

/// Local. Adds the calls of distributed autograd and of the distributed optimizer to an agent.
/// Call it before `start`, on every rank that takes part. A second call does nothing.
void enable_model_parallel(rpc::Agent& agent);

}  // namespace cohort
