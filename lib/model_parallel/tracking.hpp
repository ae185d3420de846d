#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/error/namespaces.hpp"
#include "model_parallel/local_engine.hpp"
#include "model_parallel/open_contexts.hpp"

// The forward half: cutting the graph wherever a tensor travels in a context.

namespace cohort::rpc {
class Agent;
}

namespace cohort::detail::rpc {
class Engine;
}  // namespace cohort::detail::rpc

namespace cohort::detail::model_parallel {

class Contexts;

/// Has the agent's calls, and the reads of its references, carry histories.
void start_tracking(rpc::Agent& agent, const std::shared_ptr<Contexts>& contexts);

/// What a tensor is to autograd.
enum class TensorRole : std::uint8_t { discrete, value, parameter };

// For the codec of a foreign tensor.

/// Writes the id of the tensor's edge, or 0 if it has none or the message carries no histories.
/// `history` is empty if the tensor has no history.
void encode_edge(ObjectWriter& out, TensorRole role, const std::function<History()>& history);
std::optional<Origin> decode_edge(ObjectReader& in);

/// What to mark the tensors of this message with, or null.
std::shared_ptr<const UntrackedOrigin> untracked_origin_of(const ObjectReader& in);

/// Null before `start_tracking`.
Contexts* tracked_contexts(const rpc::Engine& engine);

}  // namespace cohort::detail::model_parallel
