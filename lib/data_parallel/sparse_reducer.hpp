#pragma once

#include <cohort/autograd/gradient.hpp>
#include <cohort/comm/group.hpp>

#include "data_parallel/sample_window.hpp"

namespace cohort::detail {

/// Averages one parameter's sparse gradient by gathering the touched rows, so the cost does not
/// depend on the table's size and optimizers update the same rows as they would on one rank.
/// It accumulates in the parameter's own gradient, weighted as in `SampleWindow`.
/// It also serves dense parameters that became trainable when the buckets could not change.
class SparseReducer {
 public:
  explicit SparseReducer(Tensor parameter) : parameter_(std::move(parameter)) {}

  void begin_pass(bool opens_window);
  void submit(const Gradient& gradient);
  void end_pass(const SampleWindow& window);

  /// Collective. `weight` is this rank's share of the mean.
  void reduce(const Group& group, double weight);

  const Tensor& parameter() const noexcept { return parameter_; }

 private:
  Tensor parameter_;
  Gradient left_over_;
  Gradient submitted_;
};

}  // namespace cohort::detail
