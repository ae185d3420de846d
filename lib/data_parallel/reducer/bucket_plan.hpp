#pragma once

#include <span>
#include <vector>

#include <cohort/data_parallel/reducer.hpp>

namespace cohort::detail::data_parallel {

/// Where each gradient lives in one block of memory, and which are reduced together.
struct BucketPlan {
  struct Bucket {
    DType dtype;
    std::vector<std::size_t> members;  ///< Ascending.
    std::size_t offset = 0;
    std::size_t bytes = 0;

    friend bool operator==(const Bucket&, const Bucket&) = default;
  };

  std::vector<Bucket> buckets;         ///< In the order that they start.
  std::vector<std::size_t> bucket_of;  ///< By gradient.
  std::vector<std::size_t> offset_of;  ///< By gradient.
  std::size_t bytes = 0;
};

/// Fills buckets of one dtype each with the gradients in `order`, the order that they become ready.
BucketPlan plan_buckets(std::span<const GradientInfo> gradients, std::span<const std::size_t> order,
                        const ReducerOptions& options, int ranks);

}  // namespace cohort::detail::data_parallel
