#pragma once

#include "comm/transport/shm/node_communicator.hpp"

namespace cohort::detail::comm {

/// Reduces `input` over the host's ranks, in rank order. Each rank that passes an `output`, which
/// may be its input, gets the result there.
Task host_reduce(NodeCommunicator& host, Bytes input, std::byte* output, Reduction reduction,
                 double weight);

Task host_broadcast(NodeCommunicator& host, IoVec data, int root, std::size_t bucket_bytes);

Task host_reduce_scatter(NodeCommunicator& host, std::span<const Bytes> blocks, std::byte* output,
                         Reduction reduction);

/// Every rank but `silent` offers its block, and those that pass `receives` take all the others'.
Task host_collect(NodeCommunicator& host, std::span<const IoVec> blocks, bool receives,
                  LocalCopy own, int silent = -1);

Task host_scatter(NodeCommunicator& host, std::span<const IoVec> blocks, int root, LocalCopy own);

Task host_all_to_all(NodeCommunicator& host, std::span<const IoVec> outgoing,
                     std::span<const IoVec> incoming, LocalCopy own);

}  // namespace cohort::detail::comm
