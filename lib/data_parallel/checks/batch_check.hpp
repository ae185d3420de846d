#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data_parallel/replica/participant.hpp"

namespace cohort::detail::data_parallel {

/// A batch that a `DistributedSampler` has returned.
struct SampledBatch {
  std::uint64_t group_id = 0;
  std::int64_t epoch = 0;
  std::int64_t step = 0;
  std::int64_t size = 0;       ///< Of this rank's share.
  std::int64_t full_size = 0;  ///< The sampler's `batch_size`, which is over all ranks.
};

/// Checks that the batches behind a reduction make one global batch: they come from the same step
/// of a sampler, and have the same size unless the program has said how to weigh them.
class BatchCheck final : public ReplicaParticipant {
 public:
  explicit BatchCheck(Replica& replica);

  /// Notes a batch as the calling thread's latest. Only the training thread's batches are compared,
  /// since those of a thread that loads ahead say nothing of the present step.
  static void note_sampled(const SampledBatch& batch);

  /// Takes in the calling thread's latest batch, if it is new and of a sampler on the group.
  void take_latest_batch();

  void note_new_sample_count() noexcept { count_is_new_ = true; }

  /// Notes that the present pass has reached the output for a batch of this size.
  void add_size(std::int64_t size);

  /// A hash of the sampler's step that the next reduction is for. It is -1 unless a batch was
  /// sampled for that reduction and for the one before, as otherwise one batch may serve several.
  std::int64_t sampler_step() const;

  void begin_pass(const ReplicaPass& pass) override;
  void end_backward(const ReplicaPass& pass, autograd::PassEnd end) override;
  void announce_pass(Announcement& own) override;
  void after_reduction(const ReplicaPass& pass, const Decision& decision) override;

 private:
  std::uint64_t latest_taken_;
  std::optional<SampledBatch> next_batch_;  ///< Sampled since the last pass began.
  std::optional<SampledBatch> batch_;       ///< The present or last pass's.
  std::optional<SampledBatch> step_batch_;  ///< Sampled since the last synchronised pass.
  bool last_step_had_batch_ = false;

  std::vector<std::int64_t> sizes_in_pass_;  ///< Ascending and distinct.
  /// The batch sizes of all passes since the last reduction. A size that repeats in a row is listed
  /// once, since more batches of one size do not change their samples' weight.
  std::vector<std::int64_t> sizes_;
  bool count_is_new_ = false;
  /// Whether the sample count was the size of the first batch that used it, or a sampler's
  /// `batch_size`.
  bool count_was_size_ = false;
  /// Whether such a count has since been used for a batch of another size.
  bool count_is_stale_ = false;
};

}  // namespace cohort::detail::data_parallel
