#include "data_parallel/reducer/bucket_launcher.hpp"

#include "comm/internal.hpp"

namespace cohort::detail::data_parallel {

BucketLauncher::BucketLauncher(const Group& group, CommunicationHook hook)
    : group_(group.duplicate()) {
  if (hook) hook_.emplace(group, std::move(hook));
}

void BucketLauncher::close() noexcept {
  channel_of(group_).close();
  if (hook_) channel_of(hook_->group()).close();
  discard();
}

void BucketLauncher::begin(GradientPlacement goal, const Weight& weight, const BucketPlan& plan,
                           const Block& memory) {
  goal_ = goal;
  weight_ = weight;
  plan_ = &plan;
  memory_ = &memory;
  started_ = 0;
  open();
}

void BucketLauncher::start_rest(const Block& flags, const std::exception_ptr& failure) {
  if (goal_ != GradientPlacement::unreduced) start_remaining(failure);
  if (hook_) hook_->end_round(failure);
  const std::exception_ptr error = hook_ && !failure ? hook_->await_own_error() : failure;
  futures_.push_back(start_flag_union(group_, flags, weight_.counted, error));
}

Block BucketLauncher::memory_of(std::size_t index) const {
  const BucketPlan::Bucket& bucket = plan_->buckets[index];
  return memory_->slice(bucket.offset, bucket.bytes);
}

void BucketLauncher::wait() {
  if (futures_.empty() && !hook_) return;
  const trace::Span span(trace::SpanKind::training, "wait for buckets");
  std::vector<Future<void>> futures = std::exchange(futures_, {});
  // The hook's futures come last, because the first error is thrown: that of the flags' union names
  // the rank that failed, and the hook's show only the effect.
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

}  // namespace cohort::detail::data_parallel
