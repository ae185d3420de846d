#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <cohort/comm/group.hpp>

namespace cohort {

struct SamplerOptions {
  /// Samples in a step, over all ranks together.
  std::int64_t batch_size = 1;
  bool shuffle = true;
  std::uint64_t seed = 0;
};

/// Deals a data set out to the ranks, so that an epoch uses every sample exactly once.
///
/// The global batches depend only on the seed and the epoch, never on the number of ranks. Each is
/// split as evenly as possible, so all ranks take the same number of steps, though a rank's share
/// of one may be empty. Pass its size to `DistributedDataParallel::set_sample_count`.
class DistributedSampler {
 public:
  /// Collective: checks that all ranks pass the same arguments. Starts at epoch 0.
  DistributedSampler(const Group& group, std::int64_t sample_count,
                     const SamplerOptions& options = {});

  /// Reshuffles. Local; all ranks must pass the same epoch.
  void set_epoch(std::int64_t epoch);
  std::int64_t epoch() const noexcept { return epoch_; }

  /// Steps in an epoch. The last batch may be short.
  std::int64_t batch_count() const noexcept;

  /// This rank's sample numbers for a step, valid until `set_epoch`.
  std::span<const std::int64_t> batch(std::int64_t step) const;

 private:
  SamplerOptions options_;
  std::int64_t sample_count_;
  int rank_;
  int ranks_;
  std::int64_t epoch_ = 0;
  std::vector<std::int64_t> order_;
};

}  // namespace cohort
