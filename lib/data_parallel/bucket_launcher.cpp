#include "data_parallel/bucket_launcher.hpp"

#include <cohort/comm/all_reduce.hpp>

#include "comm/channel.hpp"

namespace cohort::detail {

BucketLauncher::BucketLauncher(const Group& group, CommunicationHook hook)
    : group_(group.duplicate()) {
  if (hook) hook_.emplace(group, std::move(hook));
}

BucketLauncher::~BucketLauncher() {
  // Closing gives up on ranks that do not come, where waiting would take the whole timeout.
  group_.channel().close();
  if (hook_) hook_->group().channel().close();
  discard();
}

void BucketLauncher::begin(Spread goal, const Weight& weight) {
  goal_ = goal;
  weight_ = weight;
  started_ = 0;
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
  if (hook_) hook_->end_round(failure);
  const std::exception_ptr error = hook_ && !failure ? hook_->await_own_error() : failure;
  futures_.push_back(start_flag_union(group_, flags, weight_.counted, error));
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
  if (failure) return;
  total_known_.wait();
  reduce_alone({bucket.dtype, ReduceOp::sum}, {block.data.get(), block.size},
               weight_.share_of(total_weight_));
  const Layout layout(bucket.dtype, {block.size / size_of(bucket.dtype)});
  hook_->run(index, View(block.data.get(), layout));
}

void BucketLauncher::wait() {
  std::vector<Future<void>> futures = std::exchange(futures_, {});
  // The hook's come last: the union names the rank that failed, where they show only the effect.
  if (hook_) std::ranges::move(hook_->release(), std::back_inserter(futures));
  wait_all(futures);
}

void BucketLauncher::discard() noexcept {
  try {
    wait();
  } catch (...) {
    return;
  }
}

}  // namespace cohort::detail
