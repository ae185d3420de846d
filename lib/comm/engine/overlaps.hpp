#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>

#include <cohort/core/view.hpp>

#include "comm/engine/collective_check.hpp"

namespace cohort::detail::comm {

/// How an array of a list shares memory with another, which starts no later.
struct Overlap {
  std::size_t other;
  std::size_t offset;  ///< In bytes from the other's start.
};

/// By the index of the array. The contiguous arrays that are not listed are disjoint.
using Overlaps = std::map<std::size_t, Overlap>;

/// Of a strided array it considers only the first element, since such arrays may interleave without
/// sharing any.
Overlaps find_overlaps(std::span<const View> arrays);

/// Throws `ArgumentError` if arrays of different dtypes overlap.
void require_one_dtype(Name name, std::span<const View> arrays, const Overlaps& overlaps);

std::uint64_t hash_overlaps(const Overlaps& overlaps) noexcept;

}  // namespace cohort::detail::comm
