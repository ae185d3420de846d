#include <cohort/data_parallel/sharded_optimizer.hpp>

#include "core/error/report.hpp"
#include "data_parallel/replica/access.hpp"
#include "data_parallel/sharding/shard.hpp"

namespace cohort {

using detail::data_parallel::DataParallelAccess;
using detail::data_parallel::Shard;

namespace {

constexpr const char* slices_key = "slices";

/// For each slice: its parameter or -1, its first element there, and its size.
std::vector<std::int64_t> describe_slices(const Shard& shard) {
  std::vector<std::int64_t> all;
  for (const Shard::Slice& slice : shard.slices()) {
    const std::int64_t parameter =
        slice.parameter ? static_cast<std::int64_t>(*slice.parameter) : -1;
    all.insert(all.end(), {parameter, slice.first, slice.values.numel()});
  }
  return all;
}

}  // namespace

std::shared_ptr<Shard> ShardedOptimizer::make_shard(const DistributedDataParallel& ddp) {
  return std::make_shared<Shard>(DataParallelAccess::replica(ddp));
}

std::vector<Tensor> ShardedOptimizer::add_parameters(const std::vector<Tensor>& parameters) {
  return shard_->add_parameters(parameters);
}

void ShardedOptimizer::install(std::unique_ptr<optim::Optimizer> optimizer) {
  shard_->set_optimizer(std::move(optimizer));
}

optim::Optimizer& ShardedOptimizer::inner() const { return shard_->optimizer(); }

void ShardedOptimizer::broadcast_rates(int root) { shard_->broadcast_rates(root); }

const std::vector<Tensor>& ShardedOptimizer::parameters() const noexcept {
  return shard_->parameters();
}

NamedTensors ShardedOptimizer::state_dict() const {
  NamedTensors state = inner().state_dict();
  state.push_back({slices_key, Tensor::from(describe_slices(*shard_))});
  return state;
}

void ShardedOptimizer::load_state_dict(const NamedTensors& state) {
  NamedTensors rest;
  for (const NamedTensor& entry : state) {
    if (entry.name != slices_key) {
      rest.push_back(entry);
    } else if (entry.tensor.to_vector<std::int64_t>() != describe_slices(*shard_)) {
      detail::fail(
          "ShardedOptimizer::load_state_dict: the state is of other slices than this rank's. Give "
          "each rank the state that it saved, with the same model, buckets and number of ranks, or "
          "use a Checkpointer");
    }
  }
  inner().load_state_dict(rest);
}

void ShardedOptimizer::step() { shard_->step(); }

void ShardedOptimizer::zero_grad() { shard_->replica().drop_gradients(); }

optim::Norm ShardedOptimizer::clip_grad_norm(double max_norm, const optim::ClipOptions& options) {
  return shard_->clip(max_norm, options);
}

void ShardedOptimizer::gather_gradients() {
  shard_->replica().refresh();
  shard_->gather_gradients();
}

}  // namespace cohort
