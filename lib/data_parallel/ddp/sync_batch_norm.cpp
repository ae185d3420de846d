#include <cohort/data_parallel/sync_batch_norm.hpp>

#include <cohort/autograd/autograd.hpp>
#include <cohort/comm/all_reduce.hpp>

#include "autograd/graph.hpp"
#include "data_parallel/ddp/batch_norm_sync.hpp"
#include "data_parallel/replica/replica.hpp"
#include "nn/access.hpp"

namespace cohort {
namespace {

using detail::fail;
using namespace detail::data_parallel;

/// [2, features]: the sums of `a` and of `a * b` for each feature.
Tensor feature_sums(const Tensor& a, const Tensor& b) {
  const Tensor wide = cast(a, DType::float64);
  const Dims dims = a.ndim() == 2 ? Dims{0} : Dims{0, 2};
  return reshape(concatenate({sum(wide, dims), sum(wide * cast(b, DType::float64), dims)}),
                 {2, -1});
}

/// Gives one value for each feature the dtype and device of `x`, and a shape that broadcasts to it.
Tensor like(const Tensor& x, const Tensor& values) {
  return cast(reshape(values, x.ndim() == 2 ? Shape{-1} : Shape{-1, 1}), x.dtype()).to(x.device());
}

Tensor standardize(const std::shared_ptr<Replica>& replica, const BatchNormLink& link,
                   const Tensor& input) {
  const Tensor x = input.detach();
  const Tensor sums = feature_sums(x, x);
  const CollectiveCounter::Internal in_forward(replica->coordinator().collectives());
  replica->request({ReplicaOperation::Kind::norm_forward, link.layer});
  const BatchNormSync::Moments moments =
      replica->find<BatchNormSync>()->reduce_forward(link.layer, sums, x.numel() / link.features);
  const Tensor scale = like(x, 1 / sqrt(moments.variance + link.options.eps));
  const Tensor y = (x - like(x, moments.mean)) * scale;

  const auto backward = [weak = link.replica, saved = autograd::Saved(y), scale, moments,
                         device = link.device](autograd::Backward& pass) {
    const auto owner = weak.lock();
    if (!owner)
      fail<StateError>("SyncBatchNorm: its DistributedDataParallel was destroyed before backward");
    // The reducer later weighs each rank's gradients by its sample count, so the sums that the
    // ranks exchange here need that weight too.
    const auto weight = static_cast<double>(owner->sample_count().value_or(1));
    const Tensor& normalized = saved.get();
    const Tensor totals = feature_sums(pass.gradient(), normalized).to(device) * weight;
    if (weight == 0) totals.fill(0);
    const CollectiveCounter::Internal in_backward(owner->coordinator().collectives());
    owner->request(moments.backward);
    all_reduce(owner->group(), totals);
    const Tensor means = totals / std::max(1.0, weight * static_cast<double>(moments.count));
    const auto row = [&](int index) { return like(normalized, slice(means, 0, index, index + 1)); };
    pass.give(0, (pass.gradient() - row(0) - normalized * row(1)) * scale);
  };
  return autograd::record("SyncBatchNorm", y, {input}, backward);
}

}  // namespace

SyncBatchNorm::SyncBatchNorm(std::int64_t features, const nn::BatchNormOptions& options)
    : BatchNorm1d(features, options) {
  const auto link = std::make_shared<BatchNormLink>();
  link->features = features;
  link->options = options;
  detail::nn::ModuleAccess::extension(*this) = link;
}

Tensor SyncBatchNorm::operator()(const Tensor& input) const {
  const auto& link = static_cast<const BatchNormLink&>(*detail::nn::ModuleAccess::extension(*this));
  const auto replica = link.replica.lock();
  if (!replica || !is_training() || !is_grad_enabled()) return BatchNorm1d::operator()(input);
  return apply(input, [&](const Tensor& x) { return standardize(replica, link, x); });
}

}  // namespace cohort
