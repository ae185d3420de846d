#include <cohort/data_parallel/sharded_optimizer.hpp>

#include "data_parallel/shard.hpp"

namespace cohort {

namespace {

void work_on(const detail::Replica& replica, const std::function<void()>& body) {
  replica.read_foreign();
  replica.publishing(body);
}

}  // namespace

std::shared_ptr<detail::Shard> ShardedOptimizer::make_shard(const DistributedDataParallel& ddp) {
  std::shared_ptr<detail::Shard> shard;
  work_on(*ddp.replica_, [&] {
    ddp.replica_->adopt_gradients();
    ddp.replica_->admit_newcomers();
    shard = std::make_shared<detail::Shard>(ddp.replica_);
  });
  return shard;
}

std::vector<Tensor> ShardedOptimizer::claim(const std::vector<Tensor>& parameters) {
  return shard_->claim(parameters);
}

void ShardedOptimizer::install(std::unique_ptr<optim::Optimizer> optimizer) {
  shard_->optimizer = std::move(optimizer);
}

optim::Optimizer& ShardedOptimizer::inner() const { return *shard_->optimizer; }

const std::vector<Tensor>& ShardedOptimizer::parameters() const noexcept {
  return shard_->claimed();
}

void ShardedOptimizer::step() {
  work_on(shard_->replica(), [&] { shard_->step(); });
}

void ShardedOptimizer::zero_grad() {
  shard_->replica().drop_gradients();
  shard_->replica().write_foreign();
}

optim::Norm ShardedOptimizer::clip_grad_norm(double max_norm, const optim::ClipOptions& options) {
  std::optional<optim::Norm> norm;
  work_on(shard_->replica(), [&] { norm = shard_->clip(max_norm, options); });
  return *norm;
}

void ShardedOptimizer::gather_gradients() {
  work_on(shard_->replica(), [&] {
    shard_->replica().adopt_gradients();
    shard_->replica().gather_gradients();
  });
}

}  // namespace cohort
