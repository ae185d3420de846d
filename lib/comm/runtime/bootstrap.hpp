#pragma once

#include <memory>

#include "comm/engine/collective_check.hpp"
#include "comm/transport/shm/segment.hpp"

namespace cohort::detail {

/// Collective over `comm`: finds the hosts, maps their segments and picks the backend.
std::shared_ptr<Channel> open_channel(Name name, Communicator comm,
                                      const std::shared_ptr<Settings>& settings);

struct Mapping {
  std::shared_ptr<Segment> segment;  ///< Null if this rank is alone or its host has failed.
  std::uint64_t id = 0;
  std::vector<std::uint8_t> failed;  ///< By rank.
  std::string failure;               ///< This rank's.
};

/// Collective. Maps one new segment in each set of ranks; `sharing` is this rank's set.
Mapping map_together(Channel& channel, Name name, const std::vector<int>& sharing,
                     std::size_t bytes);

}  // namespace cohort::detail
