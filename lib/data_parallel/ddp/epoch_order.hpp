#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include <cohort/data_parallel/distributed_sampler.hpp>

namespace cohort::detail::data_parallel {

/// How an epoch is shuffled. Checkpoints resume in mid-epoch, so neither way may ever change.
enum class Shuffle : std::uint8_t {
  none,
  table,    ///< By `random_permutation`, which takes memory for every sample.
  feistel,  ///< By a keyed permutation that is computed for one position at a time.
};

/// The order of the samples in one epoch, and one rank's share of each batch. Thread-safe.
class EpochOrder {
 public:
  /// The way for a new epoch. A Feistel network on few bits is far from uniform.
  static Shuffle shuffle_for(std::int64_t sample_count, const SamplerOptions& options) noexcept {
    return !options.shuffle          ? Shuffle::none
           : sample_count <= 1 << 16 ? Shuffle::table
                                     : Shuffle::feistel;
  }

  EpochOrder(const DistributedSampler& sampler, const Group& group, Shuffle shuffle);

  Shuffle shuffle() const noexcept { return shuffle_; }

  /// Stays valid as long as this, which is why the shares that have been asked for are kept.
  std::span<const std::int64_t> share(std::int64_t step);

 private:
  struct Positions {
    std::int64_t first;
    std::int64_t count;
  };

  Positions positions_of(std::int64_t step) const noexcept;
  std::int64_t sample_at(std::int64_t position) const noexcept;

  std::int64_t sample_count_;
  std::int64_t batch_size_;
  std::int64_t batch_count_;
  std::int64_t rank_;
  std::int64_t ranks_;
  Shuffle shuffle_;
  std::vector<std::int64_t> table_;
  std::array<std::uint64_t, 8> keys_{};
  std::mutex mutex_;
  /// The shares of runs of steps, by the first step. Runs keep the map small beside tiny shares.
  std::map<std::int64_t, std::vector<std::int64_t>> shares_;
};

}  // namespace cohort::detail::data_parallel
