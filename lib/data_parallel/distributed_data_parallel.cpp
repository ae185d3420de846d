#include <cohort/data_parallel/distributed_data_parallel.hpp>

#include "core/report.hpp"
#include "data_parallel/replica.hpp"

namespace cohort {

using detail::Replica;

std::shared_ptr<Replica> DistributedDataParallel::replicate(const Group& group,
                                                            const nn::Module& model,
                                                            const DataParallelOptions& options) {
  auto replica = std::make_shared<Replica>(group, model, options);
  Replica::attach(replica);
  return replica;
}

Tensor DistributedDataParallel::operator()(const Tensor& input) const {
  if (!forward_) {
    detail::fail<StateError>(
        "DistributedDataParallel: the model does not map one tensor to "
        "another; use ddp.track(model(arguments...))");
  }
  return track(forward_(input));
}

Tensor DistributedDataParallel::track(const Tensor& output) const {
  return autograd::on_backward(output, [weak = std::weak_ptr(replica_)] {
    if (const auto replica = weak.lock()) Replica::enter_pass(replica);
  });
}

void DistributedDataParallel::set_sample_count(std::optional<std::int64_t> count) const {
  if (count && *count < 0) detail::fail("set_sample_count: {} is negative", *count);
  replica_->sample_count = count;
}

DistributedDataParallel::NoSync::NoSync(std::shared_ptr<Replica> replica) noexcept
    : replica_(std::move(replica)) {
  ++replica_->no_sync_scopes;
}

DistributedDataParallel::NoSync::~NoSync() {
  if (replica_) --replica_->no_sync_scopes;
}

const nn::Module& DistributedDataParallel::module() const noexcept { return replica_->model(); }
const Reducer& DistributedDataParallel::reducer() const noexcept { return replica_->reducer(); }

}  // namespace cohort
