#include "data_parallel/bucket_launcher.hpp"

#include <cohort/comm/all_reduce.hpp>

#include "comm/channel.hpp"

namespace cohort::detail {

BucketLauncher::BucketLauncher(const Group& group, CommunicationHook hook)
    : group_(group.duplicate()), hook_(std::move(hook)) {
  if (hook_) hook_group_ = group.duplicate();
}

BucketLauncher::~BucketLauncher() {
  // Closing gives up on ranks that do not come, where waiting would take the whole timeout.
  group_.channel().close();
  if (hook_group_) hook_group_->channel().close();
  discard();
}

void BucketLauncher::begin(Spread goal, const Weight& weight) {
  goal_ = goal;
  weight_ = weight;
  started_ = 0;
  hook_failure_ = nullptr;
  if (!hook_) return;
  total_weight_ = weight.tally();
  total_known_ = futures_.emplace_back(all_reduce_async(group_, total_weight_));
}

void BucketLauncher::start_up_to(std::size_t ready, const BucketPlan& plan, const Block& memory) {
  if (!futures_.empty()) poll_all(Effort::quick);
  if (started_ == ready || goal_ == Spread::deferred || (hook_ && !total_known_.ready())) return;
  while (started_ < ready) start_next(plan, memory, nullptr);
}

void BucketLauncher::start_rest(const BucketPlan& plan, const Block& memory, const Block& flags,
                                const std::exception_ptr& failure) {
  while (started_ < plan.buckets.size() && goal_ != Spread::deferred)
    start_next(plan, memory, failure);
  futures_.push_back(
      start_flag_union(group_, flags, weight_.counted, failure ? failure : hook_failure_));
}

void BucketLauncher::start_next(const BucketPlan& plan, const Block& memory,
                                const std::exception_ptr& failure) {
  const std::size_t index = started_++;
  const BucketPlan::Bucket& bucket = plan.buckets[index];
  const Block block = memory.slice(bucket.offset, bucket.bytes);
  if (!hook_) {
    return futures_.push_back(start_weighted_mean(
        group_, {block, bucket.dtype, index, weight_, goal_ == Spread::scattered, failure}));
  }
  try {
    if (!failure) {
      total_known_.wait();
      reduce_alone({bucket.dtype, ReduceOp::sum}, {block.data.get(), block.size},
                   weight_.share_of(total_weight_));
    }
    const Layout layout(bucket.dtype, {block.size / size_of(bucket.dtype)});
    futures_.push_back(hook_({*hook_group_, index, View(block.data.get(), layout)}));
  } catch (...) {
    if (!hook_failure_) hook_failure_ = std::current_exception();
  }
}

void BucketLauncher::discard() noexcept {
  try {
    wait();
  } catch (...) {
    return;
  }
}

}  // namespace cohort::detail
