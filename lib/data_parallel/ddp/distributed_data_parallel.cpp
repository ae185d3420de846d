#include <cohort/data_parallel/distributed_data_parallel.hpp>

#include <cohort/autograd/grad_mode.hpp>
#include <cohort/comm/broadcast.hpp>
#include <cohort/data_parallel/sharded_optimizer.hpp>

#include "core/error/report.hpp"
#include "data_parallel/checks/skip_check.hpp"
#include "data_parallel/ddp/batch_norm_sync.hpp"
#include "data_parallel/ddp/join.hpp"
#include "data_parallel/ddp/make_replica.hpp"
#include "data_parallel/ddp/module_adapter.hpp"

namespace cohort {

using namespace detail::data_parallel;

namespace {

/// Returns `output`, marked so that a backward pass that reaches it begins the replica's pass.
/// `input` may be undefined.
Tensor tracked(const std::shared_ptr<Replica>& replica,
               std::shared_ptr<ForwardLog::Forward> forward, const Tensor& input,
               const Tensor& output) {
  const Tensor& batch = output.ndim() > 0 ? output : input;
  if (batch.defined() && batch.ndim() > 0) forward->batch_size = batch.size(0);
  forward->is_constant = !output.requires_grad();
  return autograd::on_backward(output,
                               [weak = std::weak_ptr(replica), forward = std::move(forward)] {
                                 if (const auto owner = weak.lock())
                                   owner->find<SkipCheck>()->enter_pass_from(*forward);
                               });
}

}  // namespace

std::shared_ptr<Replica> DistributedDataParallel::replicate(const Group& group,
                                                            const nn::Module& model,
                                                            const DataParallelOptions& options) {
  return make_replica(group, std::make_unique<ModuleAdapter>(model), options,
                      BatchNormSync::layers_in(model));
}

Tensor DistributedDataParallel::operator()(const Tensor& input) const {
  if (!forward_) {
    detail::fail<StateError>(
        "DistributedDataParallel: the model does not map one tensor to "
        "another; use ddp.track(model(arguments...))");
  }
  if (!is_grad_enabled()) return forward_(input);
  const auto forward =
      replica_->find<SkipCheck>()->begin_forward(ForwardLog::Source::call, module().is_training());
  return tracked(replica_, forward, input, forward_(input));
}

Tensor DistributedDataParallel::track(const Tensor& output) const {
  if (!is_grad_enabled()) return output;
  return tracked(
      replica_,
      replica_->find<SkipCheck>()->begin_forward(ForwardLog::Source::track, module().is_training()),
      {}, output);
}

void DistributedDataParallel::set_sample_count(std::optional<std::int64_t> count) const {
  replica_->set_sample_count(count);
  replica_->find<BatchCheck>()->note_new_sample_count();
}

void DistributedDataParallel::fail(const std::exception_ptr& error) const {
  replica_->find<SkipCheck>()->fail_step(error);
}

DistributedDataParallel::NoSync::NoSync(std::shared_ptr<Replica> replica) noexcept
    : replica_(std::move(replica)) {
  replica_->begin_no_sync();
  replica_->find<SkipCheck>()->note_accumulation();
}

DistributedDataParallel::NoSync::~NoSync() {
  if (replica_) replica_->end_no_sync();
}

const nn::Module& DistributedDataParallel::module() const noexcept {
  return ModuleAdapter::module_of(*replica_);
}

DataParallelStatistics DistributedDataParallel::statistics() const {
  const JoinCoordinator& coordinator = replica_->coordinator();
  DataParallelStatistics statistics{
      replica_->reducer().statistics(), {}, coordinator.slowest_rank()};
  statistics.time_waiting = coordinator.time_waiting();
  for (const ParameterAdapter* parameter : replica_->bucketed())
    statistics.parameter_names.push_back(parameter->name());
  return statistics;
}

std::optional<int> DistributedDataParallel::join_with(const std::vector<Stepped>& states) const {
  const std::optional<int> root = replica_->find<Join>()->join();
  if (!root) return root;
  const Group& group = replica_->group();
  for (const Stepped& stepped : states) {
    if (auto* const* optimizer = std::get_if<optim::Optimizer*>(&stepped)) {
      broadcast_optimizer(*replica_, **optimizer, *root);
    } else if (auto* const* scheduler = std::get_if<optim::LrScheduler*>(&stepped)) {
      std::int64_t steps = (*scheduler)->step_count();
      broadcast(group, steps, *root);
      (*scheduler)->set_step_count(steps);
    } else {
      std::get<ShardedOptimizer*>(stepped)->broadcast_rates(*root);
    }
  }
  return root;
}

}  // namespace cohort
