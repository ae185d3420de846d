#pragma once

#include <memory>

// The forward half: cutting the graph wherever a tensor travels in a context.

namespace cohort::rpc {
class Agent;
}

namespace cohort::detail {

namespace calls {
class Engine;
}

class Contexts;

/// Has the agent's calls, and the reads of its references, carry histories.
void start_tracking(rpc::Agent& agent, const std::shared_ptr<Contexts>& contexts);

/// Null before `start_tracking`.
Contexts* tracked_contexts(const calls::Engine& engine);

}  // namespace cohort::detail
