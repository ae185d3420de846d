#pragma once

#include <cstdint>
#include <span>

#include "comm/engine/overlaps.hpp"

// A receiver whose arrays overlap, where the root's do not, may be sent two values for one place.

namespace cohort::detail::comm {

/// A hash of which elements the arrays share. Ranks that agree on it need no further check.
std::uint64_t hash_shared_elements(std::span<const View> arrays, const Overlaps& overlaps) noexcept;

/// For use after a check. Throws on all ranks if any would get two values for one place.
Task check_overlapping_values(Channel& channel, Name name, std::span<const View> arrays,
                              const Overlaps& overlaps, int root, std::size_t bucket_bytes);

}  // namespace cohort::detail::comm
