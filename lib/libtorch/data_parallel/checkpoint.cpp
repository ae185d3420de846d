#include <cohort/libtorch/checkpoint.hpp>

#include <ATen/Context.h>

#include <map>
#include <set>

#include <cohort/libtorch/tensor.hpp>

#include "checkpoint/entries.hpp"
#include "checkpoint/function_entry.hpp"
#include "data_parallel/shard.hpp"
#include "libtorch/data_parallel/mirror.hpp"
#include "libtorch/data_parallel/optimizer_state.hpp"

namespace cohort::detail {
namespace {

constexpr const char* torch_form_key = ".form";
constexpr const char* torch_outline_key = ".outline";
constexpr const char* memory_order_key = ".memory_order";

/// The parameters and buffers with LibTorch's names and shapes, a tied one once. `values_of` picks
/// the tensor that stands for a parameter.
NamedTensors model_state(const TorchMirror& mirror,
                         const at::Tensor& (Twin::*values_of)() const noexcept) {
  const auto [parameters, buffers] = mirror.model().contents();
  const libtorch::ModuleHandle::Names names = mirror.model().names();
  NamedTensors state;
  std::set<const c10::TensorImpl*> seen;
  const auto add = [&](const std::string& name, const at::Tensor& tensor) {
    if (!seen.insert(tensor.unsafeGetTensorImpl()).second) return;
    state.push_back({name, libtorch::to_cohort(tensor)});
  };
  for (std::size_t i = 0; i < parameters.size(); ++i)
    add(names.parameters[i], (mirror.find(parameters[i])->*values_of)());
  for (std::size_t i = 0; i < buffers.size(); ++i) add(names.buffers[i], buffers[i]);
  return state;
}

void save_model(StateWriter& out, const TorchMirror& mirror) {
  for (const auto& [name, tensor] : model_state(mirror, &Twin::exact_values)) out.put(name, tensor);
}

void load_model(StateReader& in, const std::shared_ptr<TorchMirror>& mirror) {
  mirror->read_values();
  in.restore(model_state(*mirror, &Twin::values));
  in.on_commit([mirror] {
    for (const at::Tensor& parameter : mirror->model().contents().parameters) {
      mirror->find(parameter)->tensor().storage()->bump_version();
      parameter.mutable_grad().reset();
    }
    mirror->write_values();
  });
}

/// The order of dimensions in memory, by name, for the parameters that are not row-major.
using MemoryOrders = std::map<std::string, std::vector<std::int64_t>>;

MemoryOrders memory_orders(const Replica& replica) {
  const TorchMirror& mirror = TorchMirror::of(replica);
  MemoryOrders orders;
  for (const at::Tensor& parameter : mirror.model().contents().parameters) {
    const Twin* const twin = mirror.find(parameter);
    if (twin != nullptr && !std::ranges::is_sorted(twin->order()))
      orders[twin->name()] = twin->order();
  }
  return orders;
}

}  // namespace

std::shared_ptr<Checkpointable> TorchEntries::entry(const libtorch::ModuleHandle& model) {
  return make_entry(
      [model](StateWriter& out) { save_model(out, TorchMirror(model)); },
      [model](StateReader& in) { load_model(in, std::make_shared<TorchMirror>(model)); });
}

std::shared_ptr<Checkpointable> TorchEntries::entry(
    const libtorch::DistributedDataParallel& model) {
  const std::shared_ptr<Replica> replica = model.replica().shared_from_this();
  const auto mirror = std::static_pointer_cast<TorchMirror>(replica->foreign);
  return make_entry(
      [replica, mirror](StateWriter& out) {
        replica->read_foreign();
        replica->publishing([&] { replica->adopt_gradients(); });
        save_plan(out, replica->reducer());
        save_model(out, *mirror);
      },
      [replica, mirror](StateReader& in) {
        load_model(in, mirror);
        in.on_commit([replica] { replica->read_foreign(); });
        load_plan(in, *replica);
        in.on_commit([replica] { replica->write_foreign(); });
      });
}

/// The slices are in the order of memory, which must therefore be the same.
std::shared_ptr<Checkpointable> TorchEntries::entry(libtorch::ShardedOptimizer& optimizer) {
  const std::shared_ptr<Shard>& shard = optimizer.shard();
  const std::shared_ptr<Checkpointable> slices = sharded_entry(shard);
  return make_entry(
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

std::shared_ptr<Checkpointable> TorchEntries::entry(torch::optim::Optimizer& optimizer) {
  return make_entry(
      [&optimizer](StateWriter& out) {
        const TorchOptimizerState state = state_of(optimizer);
        out.put_object(torch_form_key, describe_optimizer(optimizer));
        out.put_object(torch_outline_key, state.outline);
        for (const auto& [key, tensor] : state.tensors) out.put(key, tensor);
      },
      [&optimizer](StateReader& in) {
        const std::string saved = in.layout(torch_form_key)
                                      ? in.get_object<std::string>(torch_form_key)
                                      : "not one of torch::optim";
        if (const std::string present = describe_optimizer(optimizer); saved != present)
          fail("the optimizer was {}, and is {} now", saved, present);
        TorchOptimizerState state{in.get_object<std::vector<ArchiveItem>>(torch_outline_key), {}};
        for (const std::string& key : in.keys()) state.tensors.push_back({key, in.get(key)});
        in.on_commit([&optimizer, state = std::move(state)] { set_state(optimizer, state); });
      });
}

std::shared_ptr<Checkpointable> TorchEntries::entry(torch::optim::LRScheduler& scheduler) {
  unsigned* const count = &step_count_of(scheduler);
  return make_entry(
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
  checkpoints.add(name, cohort::detail::make_entry(save, load), StateScope::per_rank);
}
