#include "data_parallel/ddp/epoch_order.hpp"

#include <algorithm>
#include <bit>

#include <cohort/tensor/random.hpp>

namespace cohort::detail::data_parallel {
namespace {

/// The finalizer of SplitMix64.
std::uint64_t mix_bits(std::uint64_t bits) noexcept {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return bits ^ bits >> 31;
}

}  // namespace

EpochOrder::EpochOrder(const DistributedSampler& sampler, const Group& group, Shuffle shuffle)
    : sample_count_(sampler.sample_count()),
      batch_size_(sampler.options().batch_size),
      batch_count_(sampler.batch_count()),
      rank_(group.rank()),
      ranks_(group.size()),
      shuffle_(shuffle) {
  // Stream 0 is left to the weights, which programs often draw from the same seed.
  Generator generator(sampler.options().seed, static_cast<std::uint64_t>(sampler.epoch()) + 1);
  if (shuffle == Shuffle::table) table_ = random_permutation(sample_count_, generator);
  for (std::uint64_t& key : keys_) key = generator.next();
}

EpochOrder::Positions EpochOrder::positions_of(std::int64_t step) const noexcept {
  const std::int64_t first = step * batch_size_;
  const std::int64_t size = std::min(batch_size_, sample_count_ - first);
  return {first + rank_ * (size / ranks_) + std::min(rank_, size % ranks_),
          size / ranks_ + (rank_ < size % ranks_ ? 1 : 0)};
}

/// The network permutes the numbers below a power of two. Applying it again until the result is a
/// sample, which is known as cycle walking, takes fewer than two tries on average.
std::int64_t EpochOrder::sample_at(std::int64_t position) const noexcept {
  if (shuffle_ == Shuffle::none) return position;
  const auto last = static_cast<std::uint64_t>(sample_count_ - 1);
  const int bits = 64 - std::countl_zero(last);
  const int low_bits = bits / 2;
  const std::uint64_t low_mask = (std::uint64_t{1} << low_bits) - 1;
  const std::uint64_t high_mask = (std::uint64_t{1} << (bits - low_bits)) - 1;
  std::uint64_t low = static_cast<std::uint64_t>(position) & low_mask;
  std::uint64_t high = static_cast<std::uint64_t>(position) >> low_bits;
  do {
    for (std::size_t round = 0; round < keys_.size(); round += 2) {
      high ^= mix_bits(low + keys_[round]) & high_mask;
      low ^= mix_bits(high + keys_[round + 1]) & low_mask;
    }
  } while ((high << low_bits | low) > last);
  return static_cast<std::int64_t>(high << low_bits | low);
}

std::span<const std::int64_t> EpochOrder::share(std::int64_t step) {
  const Positions own = positions_of(step);
  const auto size = static_cast<std::size_t>(own.count);
  if (size == 0) return {};
  if (shuffle_ == Shuffle::table) return {table_.data() + own.first, size};
  const std::int64_t full_share = positions_of(0).count;
  const std::int64_t run = std::max<std::int64_t>(1, 512 / full_share);
  const std::int64_t first_step = step - step % run;
  const std::lock_guard lock(mutex_);
  std::vector<std::int64_t>& samples = shares_[first_step];
  if (samples.empty()) {
    samples.reserve(static_cast<std::size_t>(run * full_share));
    for (std::int64_t offset = 0; offset < std::min(run, batch_count_ - first_step); ++offset) {
      const auto [first, count] = positions_of(first_step + offset);
      for (std::int64_t i = 0; i < count; ++i) samples.push_back(sample_at(first + i));
    }
  }
  return {samples.data() + (step - first_step) * full_share, size};
}

}  // namespace cohort::detail::data_parallel
