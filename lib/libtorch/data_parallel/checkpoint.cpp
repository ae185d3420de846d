#include <cohort/libtorch/checkpoint.hpp>

#include <ATen/Context.h>

#include <map>
#include <set>

#include <cohort/libtorch/tensor.hpp>

#include "checkpoint/divergence.hpp"
#include "checkpoint/entries.hpp"
#include "checkpoint/function_entry.hpp"
#include "data_parallel/replica/access.hpp"
#include "data_parallel/sharding/shard.hpp"
#include "libtorch/data_parallel/model_adapter.hpp"
#include "libtorch/data_parallel/module_access.hpp"
#include "libtorch/data_parallel/optimizer_state.hpp"

namespace cohort::detail {

using namespace libtorch;

namespace {

constexpr const char* memory_order_key = ".memory_order";

/// The replica that reduces `parameter`, or null. `replica` is null if the program added the model
/// itself to the checkpoint, although it may be wrapped.
std::shared_ptr<data_parallel::Replica> replica_for(
    const at::Tensor& parameter, const std::shared_ptr<data_parallel::Replica>& replica) {
  return replica ? replica : BackwardHooks::replica_of(parameter);
}

/// Puts the parameters and buffers with LibTorch's names and shapes, a tied one once.
void save_model(StateWriter& out, const TorchModel& model,
                const std::shared_ptr<data_parallel::Replica>& replica) {
  const auto [parameters, buffers] = ModuleAccess::contents(model.module());
  const ModuleAccess::Names names = ModuleAccess::names(model.module());
  std::set<const c10::TensorImpl*> seen;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const at::Tensor& parameter = parameters[i];
    if (!seen.insert(parameter.unsafeGetTensorImpl()).second) continue;
    checkpoint::put_parameter(out, names.parameters[i],
                              libtorch::to_cohort(model.find(parameter)->exact_values()),
                              parameter.requires_grad(), replica_for(parameter, replica).get());
  }
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (seen.insert(buffers[i].unsafeGetTensorImpl()).second)
      checkpoint::put_buffer(out, names.buffers[i], libtorch::to_cohort(buffers[i]));
  }
}

/// Each parameter, and its master copy if it has one, since a sharded optimizer holds that.
Checkpointable::Arrays model_arrays(const libtorch::ModuleHandle& module,
                                    const std::shared_ptr<data_parallel::Replica>& replica) {
  const std::vector<at::Tensor> parameters = ModuleAccess::contents(module).parameters;
  const std::vector<std::string> names = ModuleAccess::names(module).parameters;
  Checkpointable::Arrays arrays;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    arrays.emplace_back(names[i], libtorch::view_of(parameters[i]));
    const std::shared_ptr<data_parallel::Replica> holder = replica_for(parameters[i], replica);
    const auto* const adapter = holder ? TorchModel::of(*holder).find(parameters[i]) : nullptr;
    if (adapter != nullptr && adapter->values().view().data() != arrays.back().second.data())
      arrays.emplace_back(names[i], adapter->values().view());
  }
  return arrays;
}

void load_model(StateReader& in, const std::shared_ptr<TorchModel>& model) {
  model->update();
  const auto [parameters, buffers] = ModuleAccess::contents(model->module());
  const ModuleAccess::Names names = ModuleAccess::names(model->module());
  NamedTensors targets;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    TorchParameter& adapter = *model->find(parameters[i]);
    adapter.refresh_values();
    targets.push_back({names.parameters[i], libtorch::to_cohort(adapter.exact_values())});
  }
  for (std::size_t i = 0; i < buffers.size(); ++i)
    targets.push_back({names.buffers[i], libtorch::to_cohort(buffers[i])});
  in.restore(targets);
  // A master copy is wider than its parameter and tied to nothing, so it would hide an overflow or
  // a broken tie.
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (!model->find(parameters[i])->exact_values().is_same(parameters[i]) &&
        in.layout(names.parameters[i])) {
      in.restore(names.parameters[i], libtorch::to_cohort(parameters[i]).mutable_view());
    }
  }
  in.on_commit([model] {
    for (data_parallel::ParameterAdapter* parameter : model->parameters()) {
      parameter->values().storage()->bump_version();
      parameter->commit_values();
      parameter->set_gradient({});
    }
  });
}

/// The order of dimensions in memory, by name, for the parameters that are not row-major.
using MemoryOrders = std::map<std::string, std::vector<std::int64_t>>;

MemoryOrders memory_orders(const data_parallel::Replica& replica) {
  MemoryOrders orders;
  for (const data_parallel::ParameterAdapter* parameter : replica.model().parameters()) {
    const auto& order = static_cast<const TorchParameter*>(parameter)->order();
    // A master copy is row-major, also one that has yet to be made.
    if (!parameter->needs_master_copy() && !std::ranges::is_sorted(order))
      orders[parameter->name()] = order;
  }
  return orders;
}

}  // namespace

std::shared_ptr<Checkpointable> TorchEntries::entry(const libtorch::ModuleHandle& model) {
  auto entry = checkpoint::make_entry(
      [model](StateWriter& out) { save_model(out, TorchModel(model), nullptr); },
      [model](StateReader& in) { load_model(in, std::make_shared<TorchModel>(model)); });
  entry->list_arrays = [model] { return model_arrays(model, nullptr); };
  entry->buffer_names = [model] { return ModuleAccess::names(model).buffers; };
  return entry;
}

std::shared_ptr<Checkpointable> TorchEntries::entry(
    const libtorch::DistributedDataParallel& model) {
  const std::shared_ptr<data_parallel::Replica>& replica =
      data_parallel::DataParallelAccess::replica(model);
  const std::shared_ptr<TorchModel> adapter(replica, &TorchModel::of(*replica));
  // Refreshing a parameter may make tensors that its adapter keeps.
  auto entry = checkpoint::make_entry(
      [replica, adapter](StateWriter& out) {
        const OrdinaryTensors ordinary;
        adapter->update();
        replica->refresh();
        checkpoint::save_plan(out, replica->reducer());
        save_model(out, *adapter, replica);
      },
      [replica, adapter](StateReader& in) {
        const OrdinaryTensors ordinary;
        adapter->await_failed_pass();
        load_model(in, adapter);
        checkpoint::load_plan(in, *replica);
      });
  entry->list_arrays = [replica, adapter] { return model_arrays(adapter->module(), replica); };
  entry->buffer_names = [adapter] { return ModuleAccess::names(adapter->module()).buffers; };
  entry->gradient_names = [replica] { return checkpoint::gradient_names(replica->reducer()); };
  return entry;
}

/// The slices are saved in their order in memory, so loading needs the same memory formats.
std::shared_ptr<Checkpointable> TorchEntries::entry(libtorch::ShardedOptimizer& optimizer) {
  const std::shared_ptr<data_parallel::Shard>& shard =
      data_parallel::DataParallelAccess::shard(optimizer);
  const std::shared_ptr<Checkpointable> slices = checkpoint::sharded_entry(shard);
  return checkpoint::make_entry(
      [shard, slices](StateWriter& out) {
        out.put_object(memory_order_key, memory_orders(shard->replica()));
        slices->save(out);
      },
      [shard, slices](StateReader& in) {
        const MemoryOrders saved = in.layout(memory_order_key)
                                       ? in.get_object<MemoryOrders>(memory_order_key)
                                       : MemoryOrders();
        const MemoryOrders present = memory_orders(shard->replica());
        if (saved != present) {
          const auto [was, is] = std::ranges::mismatch(saved, present);
          const bool first = is == present.end() || (was != saved.end() && *was < *is);
          fail("parameter '{}' had another memory format; give it the one that the saving job did",
               (first ? was : is)->first);
        }
        slices->load(in);
      },
      [slices](std::string_view key) { return slices->loads_slice_of(key); });
}

std::shared_ptr<Checkpointable> TorchEntries::entry(torch::optim::LRScheduler& scheduler) {
  unsigned* const count = &step_count_of(scheduler);
  return checkpoint::make_entry(
      [count](StateWriter& out) { out.put("step_count", Tensor::from(std::int64_t{*count})); },
      [count](StateReader& in) {
        const auto saved = in.get("step_count", Layout(DType::int64, {})).item<unsigned>();
        in.on_commit([count, saved] { *count = saved; });
      });
}

}  // namespace cohort::detail

void cohort::libtorch::add_random_state(Checkpointer& checkpoints, std::string_view name,
                                        c10::Device device) {
  std::map<std::string, at::Generator> generators{
      {"cpu", at::globalContext().defaultGenerator(c10::kCPU)}};
  if (!device.is_cpu()) generators["cuda"] = at::globalContext().defaultGenerator(device);
  const auto save = [generators](StateWriter& out) {
    for (const auto& [key, handle] : generators) {
      at::Generator generator = handle;
      const std::lock_guard lock(generator.mutex());
      out.put(key, to_cohort(generator.get_state()));
    }
  };
  const auto load = [generators](StateReader& in) {
    for (const auto& entry : generators) {
      if (!in.layout(entry.first)) continue;
      at::Generator trial = entry.second.clone();
      trial.set_state(to_torch(in.get(entry.first).clone()));  // Throws if it does not fit.
      in.on_commit([generator = entry.second, trial]() mutable {
        const std::lock_guard lock(generator.mutex());
        generator.set_state(trial.get_state());
      });
    }
  };
  checkpoints.add(name, cohort::detail::checkpoint::make_entry(save, load), StateScope::per_rank);
}
