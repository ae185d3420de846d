#include <cohort/data_parallel/sharded_optimizer.hpp>

#include "core/error/report.hpp"
#include "data_parallel/shard.hpp"

namespace cohort {

namespace {

void work_on(const detail::Replica& replica, const std::function<void()>& body) {
  replica.read_foreign();
  replica.publishing(body);
}

constexpr const char* slices_key = "slices";

/// For each piece: its parameter or -1, its first element there, and its size.
std::vector<std::int64_t> describe_slices(const detail::Shard& shard) {
  std::vector<std::int64_t> all;
  for (const detail::Shard::Piece& piece : shard.pieces()) {
    const std::int64_t parameter =
        piece.parameter ? static_cast<std::int64_t>(*piece.parameter) : -1;
    all.insert(all.end(), {parameter, piece.first, piece.values.numel()});
  }
  return all;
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
