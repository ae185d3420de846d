#pragma once

#include <memory>
#include <utility>

#include <cohort/comm/group.hpp>

#include "comm/engine/collective_check.hpp"
#include "comm/transport/shm/segment.hpp"

namespace cohort::detail::comm {

/// Collective over `comm`: finds the hosts, maps their segments and picks the backend.
std::shared_ptr<Channel> open_channel(Name name, Communicator comm,
                                      const std::shared_ptr<Settings>& settings);

/// What the library may do with groups, and its users may not.
struct GroupAccess {
  static Group make(std::shared_ptr<Channel> channel) noexcept { return Group(std::move(channel)); }
};

struct Mapping {
  std::shared_ptr<Segment> segment;  ///< Null if this rank is alone or its host has failed.
  std::uint64_t id = 0;
  std::vector<std::uint8_t> failed;  ///< By rank.
  std::string failure;               ///< This rank's.
};

/// Collective. Maps one new segment in each set of ranks; `sharing` is this rank's set.
Mapping map_together(Channel& channel, Name name, const std::vector<int>& sharing,
                     std::size_t bytes);

}  // namespace cohort::detail::comm
