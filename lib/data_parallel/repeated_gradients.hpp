#pragma once

#include <cstddef>
#include <map>

#include "data_parallel/reducer_state.hpp"

namespace cohort::detail {

/// What nested backward passes add to parameters that already have a gradient from this pass, as
/// when a shared layer is recomputed. Their buckets may have left, so these follow by themselves.
class RepeatedGradients {
 public:
  void add(std::size_t index, const Tensor& gradient, const SampleWindow& window);

  bool any() const noexcept { return !sums_.empty(); }
  void clear() noexcept { sums_.clear(); }

  /// Collective. Replaces them by their mean over ranks, of which this rank's share is `weight`.
  void reduce(const Group& group, const ReducerState& reducer, double weight);

  /// Moves them into the buckets, after the reducer's pass has finished.
  void move_into(const ReducerState& reducer);

 private:
  std::map<std::size_t, Tensor> sums_;
};

}  // namespace cohort::detail
