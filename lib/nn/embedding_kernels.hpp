#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "tensor/scatter_kernels.hpp"

namespace cohort::kernels {

/// Replaces an entry's number by its bag's.
struct OwnerOfEntry {
  const std::int64_t* starts;
  std::int64_t bags;

  COHORT_HOST_DEVICE void operator()(std::int64_t& number) const {
    const std::int64_t entry = number;
    number =
        partition_point(starts, 1, bags, [=](std::int64_t start) { return start <= entry; }) - 1;
  }
};

/// Replaces a bag's number by its size.
struct SizeOfBag {
  const std::int64_t* starts;
  std::int64_t bags;
  std::int64_t entries;

  COHORT_HOST_DEVICE void operator()(std::int64_t& number) const {
    number = (number + 1 < bags ? starts[number + 1] : entries) - starts[number];
  }
};

inline constexpr std::int64_t no_entry = -1;

struct StartMaximum {
  template <class T>
  COHORT_HOST_DEVICE void operator()(T& maximum, std::int64_t size) const {
    maximum = size > 0 ? -std::numeric_limits<T>::infinity() : T{0};
  }
};

struct ArgMaxCandidate {
  template <class T>
  COHORT_HOST_DEVICE void operator()(std::int64_t& candidate, T value, T maximum,
                                     std::int64_t entry) const {
    candidate = value == maximum || std::isnan(value) ? entry : no_entry;
  }
};

struct KeepFirst {
  COHORT_HOST_DEVICE std::int64_t operator()(std::int64_t winner, std::int64_t candidate) const {
    return winner == no_entry ? candidate : winner;
  }
};

struct KeepIfWinner {
  template <class T>
  COHORT_HOST_DEVICE void operator()(T& gradient, std::int64_t winner, std::int64_t entry) const {
    gradient = winner == entry ? gradient : T{0};
  }
};

}  // namespace cohort::kernels
