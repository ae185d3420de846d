#pragma once

#include <optional>
#include <vector>

#include <cohort/data_parallel/reducer.hpp>
#include <cohort/optim/optimizer.hpp>

#include "c/handles.hpp"

namespace cohort::detail::c {

/// The GPU stream that orders some arrays, or nothing if they are on the host.
using OptionalStream = std::optional<Stream>;

/// A reducer that reads the caller's arrays, and leaves the means in them. With `in_buckets`, it
/// replaces them with its own memory, for the caller to compute in.
class ArrayReducer {
 public:
  ArrayReducer(Reducer reducer, std::vector<View> gradients, OptionalStream stream,
               bool in_buckets);

  const View& gradient(std::int64_t index) const;
  void begin(std::int64_t sample_count, bool sync);
  void submit(std::int64_t index);
  void finish();
  void fail(const std::exception_ptr& error);

  Reducer& reducer() noexcept { return reducer_; }

 private:
  template <class Step>
  void in_pass(Step step);

  Reducer reducer_;
  std::vector<View> gradients_;
  OptionalStream stream_;
  bool in_buckets_;
  std::vector<bool> submitted_;
  bool in_local_pass_ = false;
  bool others_wait_ = false;  ///< Whether a pass that synchronises is under way.
};

struct ArrayOptimizer {
  std::shared_ptr<optim::Optimizer> optimizer;
  OptionalStream stream;
};

COHORT_HANDLE(cohort_reducer, ArrayReducer);
COHORT_HANDLE(cohort_optimizer, ArrayOptimizer);

}  // namespace cohort::detail::c
