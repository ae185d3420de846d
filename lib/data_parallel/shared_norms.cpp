#include "data_parallel/shared_norms.hpp"

#include <atomic>

#include <cohort/autograd/autograd.hpp>
#include <cohort/comm/all_reduce.hpp>

#include "data_parallel/replica.hpp"
#include "nn/access.hpp"
#include "nn/running_statistics.hpp"

namespace cohort::detail {
namespace {

/// Rank 0's count orders the forward calls of all models on a group.
std::atomic<std::int64_t> forwards = 0;

NormLink* link_of(const nn::Module& module) {
  return dynamic_cast<NormLink*>(ModuleAccess::extension(module).get());
}

}  // namespace

std::size_t SharedNorms::count_in(const nn::Module& model) {
  return std::ranges::count_if(model.modules(),
                               [](const nn::Module& module) { return link_of(module) != nullptr; });
}

void SharedNorms::attach(const std::shared_ptr<Replica>& replica) {
  for (const nn::Module& module : replica->model().modules()) {
    NormLink* const link = link_of(module);
    if (link == nullptr) continue;
    link->replica = replica;
    link->layer = std::ssize(layers_);
    const NamedTensors state = module.state_dict();
    link->device = state.empty() ? replica->reducer().device() : state.front().tensor.device();
    layers_.push_back(module);
  }
}

SharedNorms::Moments SharedNorms::reduce_forward(const Group& group, std::int64_t layer,
                                                 const Tensor& sums, std::int64_t count) {
  const NoGrad no_grad;
  const nn::Module& module = layers_.at(layer);
  const NormLink& link = *link_of(module);
  const std::int64_t features = link.features;
  const Tensor counts = Tensor::from({static_cast<double>(count), sums.defined() ? 1.0 : 0.0,
                                      group.rank() == 0 ? static_cast<double>(++forwards) : 0.0});
  // The host needs the counts, and must not wait for a GPU to get them.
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
  return {mean, variance, tail[0], {Action::Kind::norm_backward, layer, tail[2], tail[1]}};
}

void SharedNorms::serve(const Group& group, const Action& action) {
  if (action.kind == Action::Kind::norm_forward) {
    reduce_forward(group, action.layer, {}, 0);
  } else {
    const NormLink& link = *link_of(layers_.at(action.layer));
    all_reduce(group, Tensor::zeros({2, link.features}, DType::float64, link.device));
  }
}

}  // namespace cohort::detail
