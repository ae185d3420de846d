#include "data_parallel/batch_check.hpp"

#include <algorithm>
#include <string>

#include "comm/engine/channel.hpp"
#include "core/error/report.hpp"
#include "core/os/hash.hpp"

namespace cohort::detail {
namespace {

std::int64_t step_hash(const std::optional<DealtBatch>& batch) {
  return batch ? static_cast<std::int64_t>(hash_of(batch->epoch, batch->step) >> 1) : -1;
}

}  // namespace

BatchCheck::BatchCheck(const Group& group, bool equal_rank_weights)
    : group_(group),
      equal_rank_weights_(equal_rank_weights),
      batches_seen_(last_dealt_batch().number) {}

void BatchCheck::look_at_sampler() {
  const DealtBatch& dealt = last_dealt_batch();
  if (dealt.number <= batches_seen_) return;
  batches_seen_ = dealt.number;
  if (dealt.group_id == group_.channel().topology().group_id) step_batch_ = next_batch_ = dealt;
}

void BatchCheck::begin_pass(bool opens) {
  look_at_sampler();
  batch_ = std::exchange(next_batch_, {});
  sizes_in_pass_.clear();
  if (!opens) return;
  sizes_.clear();
  count_is_stale_ = false;
}

void BatchCheck::add_size(std::int64_t size) {
  const auto place = std::ranges::lower_bound(sizes_in_pass_, size);
  if (place == sizes_in_pass_.end() || *place != size) sizes_in_pass_.insert(place, size);
}

void BatchCheck::end_pass(std::optional<std::int64_t> count) {
  if (sizes_in_pass_.empty() && batch_) add_size(batch_->size);
  for (const std::int64_t size : sizes_in_pass_) {
    if (sizes_.empty() || sizes_.back() != size) sizes_.push_back(size);
  }
  count_ = count;
  const bool count_is_size = count && std::ranges::binary_search(sizes_in_pass_, *count);
  if (std::exchange(count_is_new_, false)) count_was_size_ = count_is_size;
  count_is_stale_ |= count_was_size_ && !count_is_size && !sizes_in_pass_.empty();
}

bool BatchCheck::needs_equal_sizes() const noexcept {
  return count_ ? count_is_stale_ : !equal_rank_weights_;
}

std::int64_t BatchCheck::sampler_step() const {
  return last_step_had_batch_ ? step_hash(step_batch_) : -1;
}

void BatchCheck::announce(Action& pass) {
  pass.batch = step_hash(batch_);
  pass.sampler_step = sampler_step();
  last_step_had_batch_ = std::exchange(step_batch_, {}).has_value();
  if (sizes_.empty()) return;
  Hash hash;
  for (const std::int64_t size : sizes_) hash.add(size);
  pass.sizes = static_cast<std::int64_t>(hash.add(count_.value_or(-1)).value() >> 1);
  pass.needs_equal_sizes = needs_equal_sizes();
}

void BatchCheck::compare(const Decision& decision, bool active) const {
  if (decision.batches_differ) {
    refuse_difference(
        group_,
        active && batch_ ? fmt::format("is at step {} of epoch {}", batch_->step, batch_->epoch)
                         : "",
        "the ranks' samplers are out of step",
        "All ranks must take every batch, and one that cannot use its share calls ddp.fail(). For "
        "ranks that go at their own pace, make the sampler on a duplicate() of the group");
  }
  if (!decision.sizes_differ) return;
  std::string own;
  for (const std::int64_t size : sizes_)
    own += fmt::format("{}{}", own.empty() ? "has a batch of " : ", then of ", size);
  if (count_ && !own.empty()) own += fmt::format(" and a sample count of {}", *count_);
  refuse_difference(
      group_, active ? own : "", "the batches differ in size, and would get the wrong weights",
      "For the mean over all samples, call ddp.set_sample_count(n) before every backward pass. For "
      "the plain mean over ranks, set no count and wrap the model with {.equal_rank_weights = "
      "true}. A sampler deals equal shares with drop_last, if the number of ranks divides its "
      "batch_size");
}

}  // namespace cohort::detail
