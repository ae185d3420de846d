#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include <cohort/comm/group.hpp>

namespace cohort {

namespace detail::data_parallel {
struct DataParallelAccess;
class EpochOrder;
}  // namespace detail::data_parallel

struct SamplerOptions {
  /// Samples in a step, over all ranks together.
  std::int64_t batch_size = 1;
  bool shuffle = true;
  std::uint64_t seed = 0;
  /// Whether an epoch leaves out its last batch if that is short. There must be a full one.
  bool drop_last = false;
};

/// Divides a data set among the ranks, so that an epoch uses every sample exactly once, but for
/// those that `drop_last` leaves out.
///
/// The global batches depend only on the seed and the epoch, never on the number of ranks. Each is
/// split as evenly as possible, so all ranks take the same number of steps, though a rank's share
/// of one may be empty. Pass its size to `DistributedDataParallel::set_sample_count`. A model that
/// is wrapped on the same group throws if the ranks train on batches of different steps.
class DistributedSampler {
 public:
  /// Collective: checks that all ranks pass the same arguments. Starts at epoch 0.
  DistributedSampler(const Group& group, std::int64_t sample_count,
                     const SamplerOptions& options = {});

  /// Collective: checks that all ranks pass the same epoch. Reshuffles, and goes to the first step,
  /// unless that is the epoch already.
  void set_epoch(std::int64_t epoch);
  std::int64_t epoch() const noexcept { return epoch_; }

  /// Steps in an epoch. Without `drop_last`, the last batch may be short.
  std::int64_t batch_count() const noexcept;

  /// This rank's sample numbers for a step, valid until the epoch changes. The sampler holds only
  /// the shares that it has returned in this epoch, or a table of at most 512 KiB.
  std::span<const std::int64_t> batch(std::int64_t step) const;

  // A loop that leaves the counting to the sampler resumes from a checkpoint in mid-epoch:
  //
  //     while (sampler.epoch() < epochs) { train(sampler.batch()); sampler.advance(); }

  /// The step of this epoch that comes next.
  std::int64_t position() const noexcept { return position_; }

  /// Collective: checks that all ranks pass the same step, and are in the same epoch.
  void set_position(std::int64_t step);

  std::span<const std::int64_t> batch() const { return batch(position_); }

  /// Local. Goes to the next step, which after an epoch's last is the first of the next epoch.
  void advance();

  std::int64_t sample_count() const noexcept { return sample_count_; }
  const SamplerOptions& options() const noexcept { return options_; }

 private:
  friend struct detail::data_parallel::DataParallelAccess;

  void begin_epoch(std::int64_t epoch);

  Group group_;
  SamplerOptions options_;
  std::int64_t sample_count_;
  std::int64_t epoch_ = 0;
  std::int64_t position_ = 0;
  std::shared_ptr<detail::data_parallel::EpochOrder> order_;
};

}  // namespace cohort
