#include <cohort/data_parallel/sharded_optimizer.hpp>

#include "data_parallel/shard.hpp"

namespace cohort {

std::shared_ptr<detail::Shard> ShardedOptimizer::make_shard(const DistributedDataParallel& ddp) {
  ddp.replica_->adopt_gradients();
  ddp.replica_->admit_newcomers();
  return std::make_shared<detail::Shard>(ddp.replica_);
}

std::vector<Tensor> ShardedOptimizer::claim(const std::vector<Tensor>& parameters) {
  return shard_->claim(parameters);
}

void ShardedOptimizer::install(std::unique_ptr<optim::Optimizer> optimizer) {
  shard_->optimizer = std::move(optimizer);
}

optim::Optimizer& ShardedOptimizer::inner() const { return *shard_->optimizer; }

void ShardedOptimizer::step() { shard_->step(); }

void ShardedOptimizer::zero_grad() { shard_->replica().drop_gradients(); }

optim::Norm ShardedOptimizer::clip_grad_norm(double max_norm, const optim::ClipOptions& options) {
  return shard_->clip(max_norm, options);
}

void ShardedOptimizer::gather_gradients() {
  shard_->replica().adopt_gradients();
  shard_->replica().gather_gradients();
}

}  // namespace cohort
