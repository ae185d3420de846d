#include <cohort/libtorch/data_parallel.hpp>

#include <set>

#include <cohort/comm/broadcast.hpp>
#include <cohort/comm/objects.hpp>
#include <cohort/tensor/serial.hpp>

#include "comm/engine/collective_check.hpp"
#include "core/error/report.hpp"
#include "data_parallel/replica.hpp"
#include "libtorch/data_parallel/mirror.hpp"
#include "libtorch/data_parallel/optimizer_state.hpp"
#include "libtorch/data_parallel/rank_generator.hpp"

namespace cohort::libtorch {
namespace {

using cohort::detail::TorchMirror;

/// Collective. Gives `optimizer` the root's options, and its state for the group's models.
void follow(const Group& group, torch::optim::Optimizer& optimizer, int root) {
  cohort::detail::TorchOptimizerState state;
  check_together(group.channel(), "join", "", [&] {
    if (group.rank() == root) state = cohort::detail::state_of(optimizer);
  });
  broadcast_object(group, state, root);
  check_together(group.channel(), "join", "", [&] {
    if (group.rank() == root) return;
    cohort::detail::set_state(optimizer, state, [&](const at::Tensor& parameter) {
      const auto replica = cohort::detail::BackwardHooks::replica_of(parameter);
      return !replica || &replica->group().channel() != &group.channel();
    });
  });
}

}  // namespace

DistributedDataParallel::DistributedDataParallel(const Group& group, const ModuleHandle& model,
                                                 const DataParallelOptions& options)
    : DistributedDataParallel(
          group, options, TorchMirror::make_together(group, "DistributedDataParallel", model)) {}

DistributedDataParallel::DistributedDataParallel(const Group& group,
                                                 const DataParallelOptions& options,
                                                 const std::shared_ptr<TorchMirror>& mirror)
    : Base(group, mirror->module(), options) {
  mirror->write_values();
  replica().foreign = mirror;
  check_together(group.channel(), "DistributedDataParallel", "",
                 [&] { mirror->drive(replica().shared_from_this()); });
}

at::Tensor DistributedDataParallel::operator()(const at::Tensor& input) const {
  const auto& hooks = TorchMirror::of(replica()).hooks();
  const auto forward = hooks->begin_forward(cohort::detail::ForwardLog::Source::call);
  std::optional<cohort::detail::RankGeneratorScope> own_numbers;
  if (const Group& group = replica().group(); group.size() > 1 && module().is_training())
    own_numbers.emplace(group.rank(), TorchMirror::of(replica()).device());
  return hooks->track(forward, input, module().forward(input));
}

at::Tensor DistributedDataParallel::track(const at::Tensor& output) const {
  const auto& hooks = TorchMirror::of(replica()).hooks();
  return hooks->track(hooks->begin_forward(cohort::detail::ForwardLog::Source::track), {}, output);
}

const ModuleHandle& DistributedDataParallel::module() const noexcept {
  return TorchMirror::of(replica()).model();
}

void DistributedDataParallel::join_all(const std::vector<AnyStepped>& states) const {
  std::vector<Stepped> ours;
  for (const AnyStepped& state : states) {
    std::visit(
        [&]<class State>(State* pointer) {
          if constexpr (std::is_constructible_v<Stepped, State*>) ours.emplace_back(pointer);
        },
        state);
  }
  const std::optional<int> root = join_with(ours);
  if (!root) return;
  const Group& group = replica().group();
  for (const AnyStepped& state : states) {
    if (auto* const* optimizer = std::get_if<torch::optim::Optimizer*>(&state)) {
      follow(group, **optimizer, *root);
    } else if (auto* const* scheduler = std::get_if<torch::optim::LRScheduler*>(&state)) {
      broadcast(group, cohort::detail::step_count_of(**scheduler), *root);
    }
  }
}

std::vector<cohort::Tensor> ShardedOptimizer::twins_of(const DistributedDataParallel& ddp,
                                                       const std::vector<at::Tensor>& parameters) {
  TorchMirror& mirror = TorchMirror::of(ddp.replica());
  mirror.read_values();
  std::vector<cohort::Tensor> tensors;
  std::set<const cohort::detail::Twin*> listed;  // LibTorch lists a tied parameter more than once.
  for (const at::Tensor& parameter : parameters) {
    const cohort::detail::Twin* const twin = mirror.find(parameter);
    if (twin == nullptr) {
      cohort::detail::fail(
          "ShardedOptimizer: a parameter is not the model's: {}",
          parameter.defined() ? cohort::detail::describe_form(parameter) : "it is undefined");
    }
    if (twin->can_train() && listed.insert(twin).second) tensors.push_back(twin->tensor());
  }
  return tensors;
}

void sync_params(const Group& group, const ModuleHandle& model, int root,
                 const SyncOptions& options) {
  const auto mirror = TorchMirror::make_together(group, "sync_params", model);
  cohort::sync_params(group, mirror->module(), root, options);
  mirror->write_values();
}

}  // namespace cohort::libtorch
