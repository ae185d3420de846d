#pragma once

#include "comm/shm/host.hpp"

namespace cohort::detail {

/// Reduces `input` over the host's ranks, in rank order. Each rank that passes an `output`, which
/// may be its input, gets the result there.
Task host_reduce(Host& host, Bytes input, std::byte* output, Reduction reduction, double weight);

Task host_broadcast(Host& host, Pieces data, int root, std::size_t bucket_bytes);

Task host_all_gather(Host& host, std::span<const Pieces> blocks);

}  // namespace cohort::detail
