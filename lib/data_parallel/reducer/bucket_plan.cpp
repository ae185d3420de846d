#include "data_parallel/reducer/bucket_plan.hpp"

#include <algorithm>
#include <map>

#include "comm/internal.hpp"

namespace cohort::detail::data_parallel {
namespace {

struct Filling {
  BucketPlan::Bucket bucket;
  std::size_t ready_at = 0;  ///< The place of its last member in the order.
};

std::size_t size_in_bytes(const GradientInfo& gradient) {
  return Layout(gradient.dtype, gradient.shape).nbytes();
}

std::vector<Filling> fill(std::span<const GradientInfo> gradients,
                          std::span<const std::size_t> order, const ReducerOptions& options) {
  std::vector<Filling> fillings;
  std::map<DType, std::size_t> open;
  for (std::size_t place = 0; place < order.size(); ++place) {
    const GradientInfo& gradient = gradients[order[place]];
    const auto [entry, is_new] = open.emplace(gradient.dtype, fillings.size());
    if (is_new) fillings.push_back({{gradient.dtype, {}}});
    Filling& filling = fillings[entry->second];
    filling.bucket.members.push_back(order[place]);
    filling.bucket.bytes += size_in_bytes(gradient);
    filling.ready_at = place;
    const std::size_t limit = entry->second == 0
                                  ? std::min(options.first_bucket_bytes, options.bucket_bytes)
                                  : options.bucket_bytes;
    if (filling.bucket.bytes >= limit) open.erase(entry);
  }
  return fillings;
}

}  // namespace

BucketPlan plan_buckets(std::span<const GradientInfo> gradients, std::span<const std::size_t> order,
                        const ReducerOptions& options, int ranks) {
  std::vector<Filling> fillings = fill(gradients, order, options);
  std::ranges::sort(fillings, {}, &Filling::ready_at);

  BucketPlan plan;
  plan.bucket_of.resize(gradients.size());
  plan.offset_of.resize(gradients.size());
  for (auto& [bucket, ready_at] : fillings) {
    // The order within a bucket does not matter. Sorting makes plans equal more often, which spares
    // most models a second layout.
    std::ranges::sort(bucket.members);
    bucket.offset = plan.bytes;
    for (const std::size_t member : bucket.members) {
      plan.bucket_of[member] = plan.buckets.size();
      plan.offset_of[member] = plan.bytes;
      plan.bytes += comm::round_up(size_in_bytes(gradients[member]), 64);
    }
    // NCCL's reduce-scatter and all-gather need slices of one size.
    bucket.bytes =
        comm::round_up(plan.bytes - bucket.offset, options.device == Device::cpu ? 1 : 64 * ranks);
    plan.bytes = bucket.offset + bucket.bytes;
    plan.buckets.push_back(std::move(bucket));
  }
  return plan;
}

}  // namespace cohort::detail::data_parallel
