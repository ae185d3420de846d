#pragma once

#include <cstdint>
#include <exception>
#include <vector>

#include <cohort/comm/group.hpp>
#include <cohort/core/dtype.hpp>
#include <cohort/core/future.hpp>
#include <cohort/core/memory.hpp>

#include "comm/internal.hpp"
#include "data_parallel/reducer/accumulation_window.hpp"
#include "data_parallel/reducer/bucket_plan.hpp"

// The collectives behind a reducer.

namespace cohort::detail::data_parallel {

inline constexpr comm::Name reduction_name = "gradient reduction";

/// Collective. Zeros for `bytes` of buckets, which on the host the other ranks can see if possible.
Block allocate_buckets(const Group& group, std::size_t bytes, Device device);

/// One rank's part in the reduction of one bucket.
struct BucketShare {
  Block memory;
  DType dtype;
  std::size_t index;
  Weight weight;
  bool scatter;                ///< Whether each rank needs only its own slice of the result.
  std::exception_ptr failure;  ///< If set, all ranks throw and nothing is reduced.
};

/// Starts the weighted mean over ranks. The weights travel with the check, and are applied in the
/// same pass as the sum, so weighting costs no round and no pass over memory.
Future<void> start_weighted_mean(const Group& group, const BucketShare& share);

/// Gives all ranks each rank's slice of every bucket.
void gather_slices(const Group& group, const BucketPlan& plan, const Block& memory);

/// Starts the last operation of a pass: an "or" over ranks of the bytes in `flags`.
Future<void> start_flag_union(const Group& group, const Block& flags, bool counted,
                              const std::exception_ptr& failure);

}  // namespace cohort::detail::data_parallel
