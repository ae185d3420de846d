#include "data_parallel/checks/batch_check.hpp"

#include <algorithm>
#include <atomic>
#include <string>

#include "comm/internal.hpp"
#include "core/error/report.hpp"
#include "core/os/hash.hpp"
#include "data_parallel/replica/replica.hpp"

namespace cohort::detail::data_parallel {
namespace {

std::atomic<std::uint64_t> batches_sampled = 0;  ///< By all samplers in the process.
thread_local SampledBatch latest_batch;
thread_local std::uint64_t latest_batch_number = 0;

std::int64_t step_hash(const std::optional<SampledBatch>& batch) {
  return batch ? Hash().add(batch->epoch, batch->step).non_negative() : -1;
}

}  // namespace

BatchCheck::BatchCheck(Replica& replica)
    : ReplicaParticipant(replica), latest_taken_(latest_batch_number) {}

void BatchCheck::note_sampled(const SampledBatch& batch) {
  latest_batch = batch;
  latest_batch_number = ++batches_sampled;
}

void BatchCheck::take_latest_batch() {
  if (latest_batch_number <= latest_taken_) return;
  latest_taken_ = latest_batch_number;
  if (latest_batch.group_id == channel_of(replica().group()).topology().group_id)
    step_batch_ = next_batch_ = latest_batch;
}

void BatchCheck::begin_pass(const ReplicaPass& pass) {
  take_latest_batch();
  batch_ = std::exchange(next_batch_, {});
  sizes_in_pass_.clear();
  if (!pass.opens_window) return;
  sizes_.clear();
  count_is_stale_ = false;
}

void BatchCheck::add_size(std::int64_t size) {
  const auto place = std::ranges::lower_bound(sizes_in_pass_, size);
  if (place == sizes_in_pass_.end() || *place != size) sizes_in_pass_.insert(place, size);
}

void BatchCheck::end_backward(const ReplicaPass& /*pass*/, autograd::PassEnd /*end*/) {
  if (sizes_in_pass_.empty() && batch_) add_size(batch_->size);
  for (const std::int64_t size : sizes_in_pass_) {
    if (sizes_.empty() || sizes_.back() != size) sizes_.push_back(size);
  }
  const std::optional<std::int64_t> count = replica().sample_count();
  const bool count_is_size = count && std::ranges::binary_search(sizes_in_pass_, *count);
  if (std::exchange(count_is_new_, false)) {
    count_was_size_ = count_is_size;
  } else if (batch_ && count == batch_->full_size) {
    count_was_size_ = true;
  }
  count_is_stale_ |= count_was_size_ && !count_is_size && !sizes_in_pass_.empty();
}

std::int64_t BatchCheck::sampler_step() const {
  return last_step_had_batch_ ? step_hash(step_batch_) : -1;
}

void BatchCheck::announce_pass(Announcement& own) {
  own.batch = MinMax::if_known(step_hash(batch_));
  last_step_had_batch_ = std::exchange(step_batch_, {}).has_value();
  if (sizes_.empty()) return;
  const std::optional<std::int64_t> count = replica().sample_count();
  Hash hash;
  for (const std::int64_t size : sizes_) hash.add(size);
  own.batch_sizes = MinMax(hash.add(count.value_or(-1)).non_negative());
  own.needs_equal_sizes = count ? count_is_stale_ : !replica().options().equal_rank_weights;
}

void BatchCheck::after_reduction(const ReplicaPass& pass, const Decision& decision) {
  const Group& group = replica().group();
  if (decision.all.batch.differ()) {
    refuse_difference(
        group,
        !pass.joined && batch_
            ? fmt::format("is at step {} of epoch {}", batch_->step, batch_->epoch)
            : "",
        "the ranks' samplers are out of step",
        "All ranks must take every batch, and one that cannot use its share calls ddp.fail(). For "
        "ranks that go at their own pace, or that look at other batches than the step's, make the "
        "sampler on a duplicate() of the group");
  }
  if (decision.all.needs_equal_sizes == 0 || !decision.all.batch_sizes.differ()) return;
  std::string own;
  for (const std::int64_t size : sizes_)
    own += fmt::format("{}{}", own.empty() ? "has a batch of " : ", then of ", size);
  if (const auto count = replica().sample_count(); count && !own.empty())
    own += fmt::format(" and a sample count of {}", *count);
  refuse_difference(
      group, pass.joined ? "" : own, "the batches differ in size, and would get the wrong weights",
      "For the mean over all samples, call ddp.set_sample_count(n) before every backward pass, and "
      "do not divide the loss by the number of passes under no_sync. For the plain mean over "
      "ranks, set no count and wrap the model with {.equal_rank_weights = true}. A sampler gives "
      "equal shares with drop_last, if the number of ranks divides its batch_size. A batch's size "
      "is taken to be the output's first dimension, or else the sampler's latest share. If the "
      "batches are equal and that is something else, such as a sequence's length or a batch loaded "
      "ahead, use equal_rank_weights");
}

}  // namespace cohort::detail::data_parallel
