#include <cohort/data_parallel/distributed_sampler.hpp>

#include "comm/internal.hpp"
#include "core/error/report.hpp"
#include "data_parallel/checks/batch_check.hpp"
#include "data_parallel/ddp/epoch_order.hpp"
#include "data_parallel/replica/access.hpp"

namespace cohort {

using detail::fail;
using detail::data_parallel::EpochOrder;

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
  order_ =
      std::make_shared<EpochOrder>(*this, group_, EpochOrder::shuffle_for(sample_count_, options_));
}

std::int64_t DistributedSampler::batch_count() const noexcept {
  if (options_.drop_last) return sample_count_ / options_.batch_size;
  return sample_count_ == 0 ? 0 : (sample_count_ - 1) / options_.batch_size + 1;
}

std::span<const std::int64_t> DistributedSampler::batch(std::int64_t step) const {
  if (step < 0 || step >= batch_count()) {
    fail("DistributedSampler::batch: there is no step {} in an epoch of {}", step, batch_count());
  }
  const std::span share = order_->share(step);
  detail::data_parallel::BatchCheck::note_sampled({channel_of(group_).topology().group_id, epoch_,
                                                   step, std::ssize(share), options_.batch_size});
  return share;
}

namespace detail::data_parallel {

Shuffle DataParallelAccess::shuffle(const DistributedSampler& sampler) noexcept {
  return sampler.order_->shuffle();
}

void DataParallelAccess::restore(DistributedSampler& sampler, std::int64_t epoch, std::int64_t step,
                                 Shuffle shuffle) {
  sampler.position_ = step;
  if (std::exchange(sampler.epoch_, epoch) != epoch || shuffle != sampler.order_->shuffle())
    sampler.order_ = std::make_shared<EpochOrder>(sampler, sampler.group_, shuffle);
}

}  // namespace detail::data_parallel
}  // namespace cohort
