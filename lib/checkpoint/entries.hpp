#pragma once

#include <cohort/checkpoint/checkpointer.hpp>

#include "core/error/namespaces.hpp"

// The entries for Cohort's own kinds of state. Their keys are part of the format.

namespace cohort::detail::data_parallel {
class ReducerState;
class Replica;
class Shard;
}  // namespace cohort::detail::data_parallel

namespace cohort::detail::checkpoint {

/// Puts the order that the buckets are laid out for. Throws if gradients are accumulating.
void save_plan(StateWriter& out, const data_parallel::ReducerState& reducer);

std::vector<std::string> gradient_names(const data_parallel::ReducerState& reducer);

/// The names in an entry's saved plan, if it has one.
std::vector<std::string> saved_gradient_names(StateReader& in);

/// On commit, drops the reducer's gradients and goes back to that order, which is collective.
void load_plan(StateReader& in, data_parallel::ReducerState& reducer);
void load_plan(StateReader& in, data_parallel::Replica& replica);

std::shared_ptr<Checkpointable> module_entry(const nn::Module& model);
std::shared_ptr<Checkpointable> replica_entry(const DistributedDataParallel& model);
std::shared_ptr<Checkpointable> reducer_entry(data_parallel::ReducerState& reducer);
std::shared_ptr<Checkpointable> optimizer_entry(optim::Optimizer& optimizer);
std::shared_ptr<Checkpointable> sharded_entry(std::shared_ptr<data_parallel::Shard> shard);
std::shared_ptr<Checkpointable> scheduler_entry(optim::LrScheduler& scheduler);
std::shared_ptr<Checkpointable> sampler_entry(DistributedSampler& sampler);
std::shared_ptr<Checkpointable> generator_entry(Generator& generator);
/// Loads only the generator's position.
std::shared_ptr<Checkpointable> position_entry(Generator& generator);
/// A variable may be assigned another tensor, which would leave the entry with the old one.
enum class TensorHolder : std::uint8_t { constant, variable };
std::shared_ptr<Checkpointable> tensor_entry(std::string_view name, const Tensor& tensor,
                                             TensorHolder holder);
std::shared_ptr<Checkpointable> distributed_entry(const DistributedOptimizer& optimizer);
std::shared_ptr<Checkpointable> remote_entry(const std::vector<rpc::RRef<Tensor>>& tensors);

}  // namespace cohort::detail::checkpoint
