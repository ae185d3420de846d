#pragma once

#include <cstdint>
#include <memory>

#include <cohort/core/memory.hpp>

#include "comm/base/bytes.hpp"
#include "comm/transport/shm/segment.hpp"

namespace cohort::detail::comm {

/// A place in an `allocate_shared` segment, in terms that mean the same to every process.
struct SharedAddress {
  std::uint64_t segment = 0;  ///< 0 for ordinary memory.
  std::uint64_t offset = 0;
};

/// A whole segment as a block, findable under `id` for as long as the block lives.
Block register_shared(std::shared_ptr<Segment> segment, std::uint64_t id);

SharedAddress find_shared(Bytes data);

}  // namespace cohort::detail::comm
