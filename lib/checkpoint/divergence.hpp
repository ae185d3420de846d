#pragma once

#include <set>
#include <utility>

#include <cohort/checkpoint/checkpointable.hpp>
#include <cohort/comm/group.hpp>

// Keeps a run that has diverged from replacing or pruning the checkpoints that it could go back to.

namespace cohort::detail::data_parallel {
class Replica;
}  // namespace cohort::detail::data_parallel

namespace cohort::detail::checkpoint {

/// Whether a key is that of a norm layer's running statistics, in our names, PyTorch's or Keras's.
bool is_batch_statistic(std::string_view key);

/// Checks the weights of one save. The entries tell it which of their arrays are weights.
class DivergenceCheck {
 public:
  /// The check of the save that `out` belongs to. Null if that allows divergence.
  static DivergenceCheck* of(StateWriter& out);

  explicit DivergenceCheck(int ranks) noexcept : ranks_(ranks) {}

  /// Throws `StateError` for a NaN or an infinity. It reads an array only once.
  void require_finite(std::string_view what, const Tensor& values);

  /// Records that the ranks of `replicas` train these values together.
  void note_replicated(const Group& replicas, const Tensor& values);

  /// Records a `Reducer` over `replicas`. It has no model, so the optimizers' parameters count as
  /// the replicated weights.
  void note_reducer(const Group& replicas) noexcept;
  void note_optimized(const Tensor& values);

  /// Throws `MismatchError` if this array, which differs between 0 and `rank`, is such a weight.
  void refuse_drift(std::string_view name, const Tensor& values, int rank) const;

 private:
  using Memory = std::pair<const void*, std::size_t>;
  static Memory memory_of(const Tensor& values);

  int ranks_;
  bool has_reducer_ = false;
  std::set<Memory> finite_;
  std::set<Memory> replicated_;
  std::set<Memory> optimized_;
};

// These put an array, and throw if it shows that the run has diverged.

/// `replica` is null for a parameter that is not under data parallelism.
void put_parameter(StateWriter& out, std::string_view key, const Tensor& values, bool trainable,
                   const data_parallel::Replica* replica);
void put_buffer(StateWriter& out, std::string_view key, const Tensor& values);
void put_finite(StateWriter& out, std::string_view key, const Tensor& values);

/// Checks parameter `index` of an optimizer, which another entry may put.
void check_optimized(StateWriter& out, std::size_t index, const Tensor& values);

}  // namespace cohort::detail::checkpoint
