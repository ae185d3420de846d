#pragma once

#include "comm/transport/shm/node_communicator.hpp"

namespace cohort::detail::comm {

/// Reduces `input` over the host's ranks, in rank order. Each rank that passes an `output`, which
/// may be its input, gets the result there.
Task node_reduce(NodeCommunicator& node, Bytes input, std::byte* output, Reduction reduction,
                 double weight);

Task node_broadcast(NodeCommunicator& node, IoVec data, int root, std::size_t bucket_bytes);

Task node_reduce_scatter(NodeCommunicator& node, std::span<const Bytes> blocks, std::byte* output,
                         Reduction reduction);

/// Gather and all-gather. Every rank but `non_sender` sends its block, and those that pass
/// `receives` get all the others'.
Task node_gather(NodeCommunicator& node, std::span<const IoVec> blocks, bool receives,
                 LocalCopy own, int non_sender = -1);

Task node_scatter(NodeCommunicator& node, std::span<const IoVec> blocks, int root, LocalCopy own);

Task node_all_to_all(NodeCommunicator& node, std::span<const IoVec> outgoing,
                     std::span<const IoVec> incoming, LocalCopy own);

}  // namespace cohort::detail::comm
