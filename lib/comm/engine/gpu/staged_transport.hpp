#pragma once

#include <memory>

#include "comm/engine/channel.hpp"

// The transports of GPU memory that need no NCCL.

namespace cohort::detail::comm {

/// Copies to pinned host memory, has the channel's backend move that, and copies back.
std::unique_ptr<Transport> make_staged_transport(Channel& channel);

/// For a group of one rank, whose data never leaves its GPU.
std::unique_ptr<Transport> make_solo_transport();

}  // namespace cohort::detail::comm
