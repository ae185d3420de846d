#include <cohort/data_parallel/distributed_sampler.hpp>

#include <numeric>

#include <cohort/tensor/random.hpp>

#include "comm/internal.hpp"
#include "core/error/report.hpp"
#include "data_parallel/checks/batch_check.hpp"

namespace cohort {

using detail::fail;

DistributedSampler::DistributedSampler(const Group& group, std::int64_t sample_count,
                                       const SamplerOptions& options)
    : group_(group), options_(options), sample_count_(sample_count) {
  const std::string description =
      fmt::format("{} samples, batch_size {}, {}{}", sample_count, options.batch_size,
                  options.shuffle ? fmt::format("seed {}", options.seed) : "no shuffle",
                  options.drop_last ? ", drop_last" : "");
  check_together(channel_of(group), "DistributedSampler", description, [&] {
    if (sample_count < 0)
      fail("DistributedSampler: the sample count, {}, is negative", sample_count);
    if (options.batch_size < 1) {
      fail("DistributedSampler: batch_size is {}, but must be positive", options.batch_size);
    }
    if (options.drop_last && sample_count < options.batch_size) {
      fail(
          "DistributedSampler: drop_last leaves no batch, since {} samples are fewer than the "
          "batch_size of {}. Lower batch_size, which is over all ranks, or turn drop_last off",
          sample_count, options.batch_size);
    }
  });
  begin_epoch(0);
}

void DistributedSampler::set_epoch(std::int64_t epoch) {
  check_together(channel_of(group_), "DistributedSampler::set_epoch",
                 fmt::format("epoch {}", epoch), [&] {
                   if (epoch < 0)
                     fail("DistributedSampler::set_epoch: epoch {} is negative", epoch);
                 });
  if (epoch != epoch_) begin_epoch(epoch);
}

void DistributedSampler::set_position(std::int64_t step) {
  check_together(channel_of(group_), "DistributedSampler::set_position",
                 fmt::format("step {} of epoch {}", step, epoch_), [&] {
                   if (step < 0 || (step > 0 && step >= batch_count())) {
                     fail("DistributedSampler::set_position: there is no step {} in an epoch of {}",
                          step, batch_count());
                   }
                 });
  position_ = step;
}

void DistributedSampler::advance() {
  if (++position_ >= batch_count()) begin_epoch(epoch_ + 1);
}

void DistributedSampler::begin_epoch(std::int64_t epoch) {
  epoch_ = epoch;
  position_ = 0;
  if (options_.shuffle) {
    // Stream 0 is left to the weights, which programs often draw from the same seed.
    Generator generator(options_.seed, static_cast<std::uint64_t>(epoch_) + 1);
    order_ = random_permutation(sample_count_, generator);
  } else {
    order_.resize(static_cast<std::size_t>(sample_count_));
    std::iota(order_.begin(), order_.end(), 0);
  }
}

std::int64_t DistributedSampler::batch_count() const noexcept {
  if (options_.drop_last) return sample_count_ / options_.batch_size;
  return sample_count_ == 0 ? 0 : (sample_count_ - 1) / options_.batch_size + 1;
}

std::span<const std::int64_t> DistributedSampler::batch(std::int64_t step) const {
  if (step < 0 || step >= batch_count()) {
    fail("DistributedSampler::batch: there is no step {} in an epoch of {}", step, batch_count());
  }
  const std::int64_t first = step * options_.batch_size;
  const std::int64_t size = std::min(options_.batch_size, sample_count_ - first);
  const std::int64_t ranks = group_.size();
  const auto start_of = [&](std::int64_t rank) {
    return order_.data() + first + rank * (size / ranks) + std::min(rank, size % ranks);
  };
  const std::span share(start_of(group_.rank()), start_of(group_.rank() + 1));
  detail::data_parallel::BatchCheck::note_sampled({channel_of(group_).topology().group_id, epoch_,
                                                   step, std::ssize(share), options_.batch_size});
  return share;
}

}  // namespace cohort
