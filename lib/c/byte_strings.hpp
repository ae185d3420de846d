#pragma once

#include <iterator>
#include <string>
#include <vector>

#include "c/handles.hpp"

namespace cohort::detail::c {

/// The object behind a `cohort_blobs`: received strings, and the list of them that C reads.
struct ByteStrings {
  explicit ByteStrings(std::vector<std::string> all) : strings(std::move(all)) {
    list.reserve(strings.size());
    for (const std::string& bytes : strings) list.push_back({bytes.data(), std::ssize(bytes)});
  }

  explicit ByteStrings(std::string one)
      : ByteStrings(std::vector(std::move_iterator(&one), std::move_iterator(&one + 1))) {}

  std::vector<std::string> strings;
  std::vector<cohort_blob> list;
};

COHORT_HANDLE(cohort_blobs, ByteStrings);

}  // namespace cohort::detail::c
