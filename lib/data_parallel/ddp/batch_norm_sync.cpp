#include "data_parallel/ddp/batch_norm_sync.hpp"

#include <atomic>

#include <cohort/autograd/autograd.hpp>
#include <cohort/comm/all_reduce.hpp>

#include "data_parallel/replica/replica.hpp"
#include "nn/access.hpp"
#include "nn/running_statistics.hpp"

namespace cohort::detail::data_parallel {
namespace {

/// Numbers the forward calls of all models. Every rank of a group uses rank 0's number.
std::atomic<std::int64_t> forward_calls = 0;

BatchNormLink* link_of(const nn::Module& module) {
  return dynamic_cast<BatchNormLink*>(nn::ModuleAccess::extension(module).get());
}

}  // namespace

std::vector<nn::Module> BatchNormSync::layers_in(const nn::Module& model) {
  std::vector<nn::Module> layers = model.modules();
  std::erase_if(layers, [](const nn::Module& module) { return link_of(module) == nullptr; });
  return layers;
}

void BatchNormSync::link_layers() const {
  for (std::size_t layer = 0; layer < layers_.size(); ++layer) {
    BatchNormLink& link = *link_of(layers_[layer]);
    link.replica = replica().weak_from_this();
    link.layer = static_cast<std::int64_t>(layer);
    const NamedTensors state = layers_[layer].state_dict();
    link.device = state.empty() ? replica().device() : state.front().tensor.device();
  }
}

BatchNormSync::Moments BatchNormSync::reduce_forward(std::int64_t layer, const Tensor& sums,
                                                     std::int64_t count) {
  const Group& group = replica().group();
  const NoGrad no_grad;
  const nn::Module& module = layers_.at(layer);
  const BatchNormLink& link = *link_of(module);
  const std::int64_t features = link.features;
  const Tensor counts =
      Tensor::from({static_cast<double>(count), sums.defined() ? 1.0 : 0.0,
                    group.rank() == 0 ? static_cast<double>(++forward_calls) : 0.0});
  // On a GPU the counts are reduced separately, since the host needs them and must not wait for the
  // GPU.
  const bool apart = link.device != Device::cpu;
  Tensor all = sums.defined() ? reshape(sums, {-1}).to(link.device)
                              : Tensor::zeros({2 * features}, DType::float64, link.device);
  if (!apart) all = concatenate({all, counts});
  all_reduce(group, all);
  if (apart) all_reduce(group, counts);

  const auto tail = (apart ? counts : slice(all, 0, -3, all.numel())).to_vector<std::int64_t>();
  const auto divisor = static_cast<double>(std::max<std::int64_t>(tail[0], 1));
  const Tensor mean = slice(all, 0, 0, features) / divisor;
  const Tensor variance =
      clamp(slice(all, 0, features, 2 * features) / divisor - mean * mean, 0, HUGE_VAL);
  nn::track_statistics(module, link.options, mean, variance, tail[0]);
  return {
      mean, variance, tail[0], {ReplicaOperation::Kind::norm_backward, layer, tail[2], tail[1]}};
}

bool BatchNormSync::serve(const Decision& decision) {
  const ReplicaOperation& operation = decision.operation;
  if (operation.kind == ReplicaOperation::Kind::norm_forward) {
    reduce_forward(operation.layer, {}, 0);
    return true;
  }
  if (operation.kind != ReplicaOperation::Kind::norm_backward) return false;
  const BatchNormLink& link = *link_of(layers_.at(operation.layer));
  all_reduce(replica().group(), Tensor::zeros({2, link.features}, DType::float64, link.device));
  return true;
}

}  // namespace cohort::detail::data_parallel
