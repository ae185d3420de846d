#include <cohort/comm/all_reduce.hpp>

#include "comm/internal.hpp"
#include "core/async/progress.hpp"
#include "data_parallel/reducer/bucket_launcher.hpp"

namespace cohort::detail::data_parallel {
namespace {

/// Each bucket has a check of its own, which carries the weights.
class HostLauncher final : public BucketLauncher {
 public:
  HostLauncher(const Group& group, CommunicationHook hook)
      : BucketLauncher(group, std::move(hook)) {}
  ~HostLauncher() override { close(); }

  void advance(std::size_t ready, std::size_t allowed) override {
    if (allowed == 0) return;
    if (!futures_.empty()) poll_all(PollMode::quick);
    if (started_ == ready || goal_ == GradientPlacement::unreduced ||
        (hook_ && !total_known_.ready()))
      return;
    while (started_ < std::min(ready, allowed)) start_next(nullptr);
  }

 private:
  void open() override {
    if (!hook_) return;
    total_weight_ = weight_.packed();
    total_known_ = futures_.emplace_back(all_reduce_async(group_, total_weight_));
  }

  void start_remaining(const std::exception_ptr& failure) override {
    while (started_ < plan_->buckets.size()) start_next(failure);
  }

  void start_next(const std::exception_ptr& failure) {
    const std::size_t index = started_++;
    const DType dtype = plan_->buckets[index].dtype;
    const Block block = memory_of(index);
    if (!hook_) {
      return futures_.push_back(start_weighted_mean(
          group_, {block, dtype, index, weight_, goal_ == GradientPlacement::sharded, failure}));
    }
    if (failure) return;
    total_known_.wait();
    comm::reduce_alone({dtype, ReduceOp::sum}, {block.data.get(), block.size},
                       weight_.share_of(total_weight_));
    hook_->run(index, View(block.data.get(), Layout(dtype, {block.size / size_of(dtype)})));
  }

  /// The sum of the ranks' weights, which is needed first because a hook gets weighted values.
  std::uint64_t total_weight_ = 0;
  Future<void> total_known_;
};

}  // namespace

std::shared_ptr<BucketLauncher> make_host_launcher(const Group& group, CommunicationHook hook) {
  return std::make_shared<HostLauncher>(group, std::move(hook));
}

}  // namespace cohort::detail::data_parallel
