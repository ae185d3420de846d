#pragma once

#include <memory>
#include <vector>

#include <cohort/autograd/gradient.hpp>
#include <cohort/data_parallel/distributed_data_parallel.hpp>

#include "data_parallel/sparse_reducer.hpp"

namespace cohort::detail {

/// One rank's copy of a data-parallel model: turns autograd's events into a reducer's calls.
class Replica {
 public:
  Replica(const Group& group, nn::Module model, const DataParallelOptions& options);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica();

  /// Hooks the parameters. Hooks hold the replica weakly.
  static void attach(const std::shared_ptr<Replica>& self);

  /// Begins a reducer pass for the running backward pass, unless it has already.
  static void enter_pass(const std::shared_ptr<Replica>& self);

  const nn::Module& model() const noexcept { return model_; }
  const Reducer& reducer() const noexcept { return reducer_; }

  std::optional<std::int64_t> sample_count;
  int no_sync_scopes = 0;

 private:
  class DenseHook;
  class SparseHook;

  void begin_pass();
  void adopt_gradients();
  void require_same_parameters() const;
  void end_pass(autograd::PassEnd end);
  void reduce_sparse_gradients();
  void sync_buffers() const;
  void publish_gradients() const;

  nn::Module model_;
  DataParallelOptions options_;
  Group group_;
  std::vector<Tensor> dense_;
  Reducer reducer_;
  std::vector<SparseReducer> sparse_;
  SampleWindow sparse_window_;
  std::vector<std::shared_ptr<autograd::LeafHook>> hooks_;
  bool in_pass_ = false;
  bool synchronizes_ = true;
};

}  // namespace cohort::detail
