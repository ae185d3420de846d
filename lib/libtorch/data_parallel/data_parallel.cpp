#include <cohort/libtorch/data_parallel.hpp>

#include <set>

#include <cohort/comm/broadcast.hpp>
#include <cohort/comm/objects.hpp>
#include <cohort/tensor/serial.hpp>

#include "comm/internal.hpp"
#include "core/error/report.hpp"
#include "data_parallel/ddp/make_replica.hpp"
#include "data_parallel/replica/access.hpp"
#include "libtorch/data_parallel/model_adapter.hpp"
#include "libtorch/data_parallel/module_access.hpp"
#include "libtorch/data_parallel/optimizer_state.hpp"

namespace cohort::libtorch {
namespace {

using cohort::detail::data_parallel::DataParallelAccess;
using cohort::detail::data_parallel::ForwardLog;
using cohort::detail::libtorch::ModuleAccess;
using cohort::detail::libtorch::TorchModel;

TorchModel& model_of(const DistributedDataParallel& ddp) {
  return TorchModel::of(*DataParallelAccess::replica(ddp));
}

/// Collective. Also compares what the adapters would hide, such as strides.
std::unique_ptr<TorchModel> adapt(const Group& group, cohort::detail::comm::Name operation,
                                  const ModuleHandle& module) {
  const std::vector<at::Tensor> parameters = ModuleAccess::contents(module).parameters;
  const std::vector<std::string> names = ModuleAccess::names(module).parameters;
  std::string list = fmt::format("{} parameters", names.size());
  for (std::size_t i = 0; i < names.size(); ++i) {
    list += fmt::format("\nparameter '{}' {}", names[i],
                        cohort::detail::libtorch::describe_form(parameters[i]));
  }
  std::unique_ptr<TorchModel> model;
  check_together(channel_of(group), operation, list,
                 [&] { model = std::make_unique<TorchModel>(module); });
  return model;
}

/// Collective. Gives `optimizer` the root's options, and its state for the group's models.
void broadcast_optimizer(const Group& group, torch::optim::Optimizer& optimizer, int root) {
  // An optimizer's `save` and `load` may be the user's, so they run outside the group's lock.
  const auto run_on_all = [&](const auto& action) {
    std::exception_ptr error;
    try {
      action();
    } catch (...) {
      error = std::current_exception();
    }
    check_together(channel_of(group), "join", "", [&] {
      if (error) std::rethrow_exception(error);
    });
  };
  cohort::detail::libtorch::TorchOptimizerState state;
  run_on_all([&] {
    if (group.rank() == root) state = cohort::detail::libtorch::state_of(optimizer);
  });
  broadcast_object(group, state, root);
  run_on_all([&] {
    if (group.rank() == root) return;
    cohort::detail::libtorch::set_state(optimizer, state, [&](const at::Tensor& parameter) {
      const auto replica = cohort::detail::libtorch::BackwardHooks::replica_of(parameter);
      return !replica || &channel_of(replica->group()) != &channel_of(group);
    });
  });
}

}  // namespace

DistributedDataParallel::DistributedDataParallel(const Group& group, const ModuleHandle& model,
                                                 const DataParallelOptions& options)
    : Base(DataParallelAccess::wrap(cohort::detail::data_parallel::make_replica(
          group, adapt(group, "DistributedDataParallel", model), options))) {
  check_together(channel_of(group), "DistributedDataParallel", "",
                 [&] { model_of(*this).attach(DataParallelAccess::replica(*this)); });
}

at::Tensor DistributedDataParallel::operator()(const at::Tensor& input) const {
  const TorchModel& model = model_of(*this);
  const auto forward = model.hooks().begin_forward(ForwardLog::Source::call);
  std::optional<cohort::detail::libtorch::RankGeneratorScope> own_numbers;
  const Group& group = DataParallelAccess::replica(*this)->group();
  if (group.size() > 1 && ModuleAccess::is_training(model.module()))
    own_numbers.emplace(group.rank(), model.device());
  return model.hooks().track(forward, input, model.module().forward(input));
}

at::Tensor DistributedDataParallel::track(const at::Tensor& output) const {
  cohort::detail::libtorch::BackwardHooks& hooks = model_of(*this).hooks();
  return hooks.track(hooks.begin_forward(ForwardLog::Source::track), {}, output);
}

const ModuleHandle& DistributedDataParallel::module() const noexcept {
  return model_of(*this).module();
}

void DistributedDataParallel::join_all(const std::vector<AnyStepped>& states) const {
  std::vector<DataParallelAccess::Stepped> ours;
  for (const AnyStepped& state : states) {
    std::visit(
        [&]<class State>(State* pointer) {
          if constexpr (std::is_constructible_v<DataParallelAccess::Stepped, State*>)
            ours.emplace_back(pointer);
        },
        state);
  }
  const std::optional<int> root = DataParallelAccess::join(*this, ours);
  if (!root) return;
  const Group& group = DataParallelAccess::replica(*this)->group();
  for (const AnyStepped& state : states) {
    if (auto* const* optimizer = std::get_if<torch::optim::Optimizer*>(&state)) {
      broadcast_optimizer(group, **optimizer, *root);
    } else if (auto* const* scheduler = std::get_if<torch::optim::LRScheduler*>(&state)) {
      broadcast(group, cohort::detail::libtorch::step_count_of(**scheduler), *root);
    }
  }
}

std::vector<at::Tensor> ShardedOptimizer::parameters_of(const DistributedDataParallel& ddp) {
  return ModuleAccess::contents(ddp.module()).parameters;
}

std::vector<cohort::Tensor> ShardedOptimizer::values_of(const DistributedDataParallel& ddp,
                                                        const std::vector<at::Tensor>& parameters) {
  TorchModel& model = model_of(ddp);
  model.update();
  std::vector<cohort::Tensor> tensors;
  std::set<const void*> listed;  // LibTorch lists a tied parameter more than once.
  for (const at::Tensor& parameter : parameters) {
    const cohort::detail::libtorch::TorchParameter* const adapter = model.find(parameter);
    if (adapter == nullptr) {
      cohort::detail::fail("ShardedOptimizer: a parameter is not the model's: {}",
                           parameter.defined() ? cohort::detail::libtorch::describe_form(parameter)
                                               : "it is undefined");
    }
    // A master copy of a parameter that has never been trainable would only take memory.
    const bool is_left_out =
        adapter->needs_master_copy() && !adapter->index() && !adapter->is_trainable();
    if (!is_left_out && listed.insert(adapter).second) tensors.push_back(adapter->values());
  }
  return tensors;
}

void sync_params(const Group& group, const ModuleHandle& model, int root,
                 const SyncOptions& options) {
  cohort::detail::data_parallel::broadcast_model(group, *adapt(group, "sync_params", model), root,
                                                 options);
}

}  // namespace cohort::libtorch
