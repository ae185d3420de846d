#pragma once

#include <string>
#include <vector>

#include "c/handles.hpp"

namespace cohort::detail::c {

/// Strings that a call hands to C.
struct Blobs {
  explicit Blobs(std::vector<std::string> all) : strings(std::move(all)) {
    list.reserve(strings.size());
    for (const std::string& bytes : strings) list.push_back({bytes.data(), std::ssize(bytes)});
  }

  explicit Blobs(std::string one)
      : Blobs([&] {
          std::vector<std::string> all;
          all.push_back(std::move(one));
          return all;
        }()) {}

  std::vector<std::string> strings;
  std::vector<cohort_blob> list;
};

COHORT_HANDLE(cohort_blobs, Blobs);

}  // namespace cohort::detail::c
