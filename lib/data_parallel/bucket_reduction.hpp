#pragma once

#include <cstdint>
#include <exception>
#include <optional>

#include <cohort/comm/group.hpp>
#include <cohort/core/dtype.hpp>
#include <cohort/core/future.hpp>
#include <cohort/core/memory.hpp>

namespace cohort::detail {

/// One rank's part in the reduction of one bucket.
struct BucketShare {
  Block memory;
  DType dtype;
  std::size_t index;
  std::optional<std::int64_t> samples;  ///< Its weight. Without, all ranks weigh the same.
  std::exception_ptr failure;           ///< If set, all ranks throw and nothing is reduced.
};

/// Starts the weighted mean over ranks. The weights travel with the check, and are applied in the
/// same pass as the sum, so weighting costs no round and no pass over memory.
Future<void> start_weighted_mean(const Group& group, const BucketShare& share);

/// Starts an "or" over ranks of the bytes in `flags`.
Future<void> start_flag_union(const Group& group, const Block& flags,
                              const std::exception_ptr& failure);

}  // namespace cohort::detail
