#include "checkpoint/entries.hpp"

#include <map>
#include <numeric>

#include <cohort/data_parallel/distributed_sampler.hpp>
#include <cohort/optim/schedule.hpp>

#include "autograd/graph.hpp"
#include "checkpoint/divergence.hpp"
#include "checkpoint/function_entry.hpp"
#include "data_parallel/ddp/epoch_order.hpp"
#include "data_parallel/ddp/module_adapter.hpp"
#include "data_parallel/ddp/new_parameters.hpp"
#include "data_parallel/replica/access.hpp"
#include "data_parallel/replica/replica.hpp"
#include "optim/step_guard.hpp"
#include "tensor/access.hpp"

namespace cohort::detail::checkpoint {
namespace {

constexpr const char* order_key = ".bucket_order";
constexpr const char* gradients_key = ".gradients";
constexpr const char* feistel_key = "feistel";

template <class T>
T number(StateReader& in, std::string_view key) {
  return in.get(key, Layout(dtype_of<T>, {})).template item<T>();
}

std::int64_t count(StateReader& in, std::string_view key) {
  const auto value = number<std::int64_t>(in, key);
  if (value < 0) fail("'{}' is negative: {}", key, value);
  return value;
}

struct SavedPlan {
  /// Returns no plan on another number of ranks, where sums round differently whatever the buckets
  /// are.
  static std::optional<SavedPlan> read(StateReader& in) {
    if (!in.on_same_ranks() || !in.layout(order_key)) return {};
    SavedPlan plan{saved_gradient_names(in), in.get(order_key).to_vector<std::size_t>()};
    std::vector<std::size_t> all(plan.names.size());
    std::iota(all.begin(), all.end(), 0);
    std::vector<std::size_t> sorted = plan.order;
    std::ranges::sort(sorted);
    if (!sorted.empty() && sorted != all) fail("the bucket order is not one of the gradients");
    return plan;
  }

  void resume(data_parallel::ReducerState& reducer) const {
    if (names == gradient_names(reducer)) reducer.resume_order(order);
    if (reducer.seen_order() == order || reducer.launcher().group().rank() != 0) return;
    warn(
        "Checkpointer: the saved bucket plan does not apply, so sums may round differently than in "
        "the job that saved. To resume bit for bit, train the same parameters, and make any "
        "ShardedOptimizer at the same point");
  }

  std::vector<std::string> names;
  std::vector<std::size_t> order;
};

/// The replica that holds each of a model's parameters, for those that are under one.
std::map<const TensorData*, std::shared_ptr<data_parallel::Replica>> replicas_in(
    const nn::Module& model) {
  std::map<const TensorData*, std::shared_ptr<data_parallel::Replica>> replicas;
  for (const Tensor& parameter : model.parameters()) {
    if (replicas.contains(&tensor::TensorAccess::data(parameter))) continue;
    const std::shared_ptr<data_parallel::Replica> replica =
        data_parallel::ModuleAdapter::replica_of(parameter);
    if (!replica) continue;
    // Frozen parameters have no hook.
    for (const Tensor& member : data_parallel::ModuleAdapter::module_of(*replica).parameters())
      replicas[&tensor::TensorAccess::data(member)] = replica;
  }
  return replicas;
}

/// Puts a tied tensor once.
void put_module(StateWriter& out, const nn::Module& model) {
  auto replicas = replicas_in(model);
  for (const auto& [name, parameter] : model.named_parameters()) {
    put_parameter(out, name, parameter, parameter.requires_grad(),
                  replicas[&tensor::TensorAccess::data(parameter)].get());
  }
  for (const auto& [name, buffer] : model.named_buffers()) put_buffer(out, name, buffer);
}

Checkpointable::Arrays arrays_of(const nn::Module& model) {
  Checkpointable::Arrays arrays;
  for (const auto& [name, tensor] : model.state_dict()) arrays.emplace_back(name, tensor.view());
  return arrays;
}

std::vector<std::string> buffer_names_of(const nn::Module& model) {
  std::vector<std::string> names;
  for (const auto& [name, buffer] : model.named_buffers()) names.push_back(name);
  return names;
}

void load_sampler(StateReader& in, DistributedSampler& sampler) {
  const auto describe = [](std::int64_t samples, bool shuffle, std::uint64_t seed) {
    return fmt::format("{} samples {}", samples,
                       shuffle ? fmt::format("shuffled by seed {}", seed) : "in order");
  };
  const SamplerOptions& options = sampler.options();
  const std::string now = describe(sampler.sample_count(), options.shuffle, options.seed);
  const std::string then = describe(count(in, "sample_count"), number<bool>(in, "shuffle"),
                                    number<std::uint64_t>(in, "seed"));
  if (now != then) fail("the sampler had {}, and has {} now", then, now);
  const std::int64_t used = count(in, "samples_used");
  if (used % options.batch_size != 0 ||
      (used > 0 && used / options.batch_size >= sampler.batch_count())) {
    fail("{} samples of the epoch were used, which is no step with a batch_size of {}", used,
         options.batch_size);
  }
  // Without the key, the epoch was shuffled by a table however large it is, and must end that way.
  using enum data_parallel::Shuffle;
  const bool is_feistel = in.layout(feistel_key) && number<bool>(in, feistel_key);
  const data_parallel::Shuffle shuffle = !options.shuffle ? none : is_feistel ? feistel : table;
  in.on_commit([&sampler, epoch = count(in, "epoch"), step = used / options.batch_size, shuffle] {
    data_parallel::DataParallelAccess::restore(sampler, epoch, step, shuffle);
  });
}

Generator::State generator_state(StateReader& in) {
  return {number<std::uint64_t>(in, "seed"), number<std::uint64_t>(in, "stream"),
          number<std::uint64_t>(in, "position")};
}

}  // namespace

std::vector<std::string> gradient_names(const data_parallel::ReducerState& reducer) {
  std::vector<std::string> names;
  for (const GradientInfo& info : reducer.infos()) names.push_back(info.name);
  return names;
}

std::vector<std::string> saved_gradient_names(StateReader& in) {
  if (!in.layout(gradients_key)) return {};
  return in.get_object<std::vector<std::string>>(gradients_key);
}

void save_plan(StateWriter& out, const data_parallel::ReducerState& reducer) {
  if (reducer.window().is_open()) {
    fail<StateError>(
        "gradients are accumulating, and a checkpoint holds none; save after the optimizer's step");
  }
  out.put_object(gradients_key, gradient_names(reducer));
  out.put(order_key, Tensor::from(reducer.seen_order()));
}

void load_plan(StateReader& in, data_parallel::ReducerState& reducer) {
  in.on_commit([&reducer, plan = SavedPlan::read(in)] {
    reducer.clear();
    if (plan) plan->resume(reducer);
  });
}

void load_plan(StateReader& in, data_parallel::Replica& replica) {
  in.on_commit([&replica, plan = SavedPlan::read(in)] {
    replica.drop_gradients();
    if (!plan) return;
    // The next pass would otherwise add these, and replace the reducer with its plan.
    replica.model().update();
    replica.find<data_parallel::NewParameters>()->add_all();
    plan->resume(replica.reducer());
  });
}

std::shared_ptr<Checkpointable> module_entry(const nn::Module& model) {
  auto entry = make_entry([model](StateWriter& out) { put_module(out, model); },
                          [model](StateReader& in) {
                            in.restore(model.state_dict());
                            in.on_commit([model] { model.zero_grad(); });
                          });
  entry->list_arrays = [model] { return arrays_of(model); };
  entry->buffer_names = [model] { return buffer_names_of(model); };
  return entry;
}

std::shared_ptr<Checkpointable> replica_entry(const DistributedDataParallel& model) {
  auto entry = make_entry(
      [model](StateWriter& out) {
        data_parallel::DataParallelAccess::replica(model)->refresh();
        save_plan(out, data_parallel::DataParallelAccess::replica(model)->reducer());
        put_module(out, model.module());
      },
      [model](StateReader& in) {
        in.restore(model.module().state_dict());
        load_plan(in, *data_parallel::DataParallelAccess::replica(model));
      });
  entry->list_arrays = [model] { return arrays_of(model.module()); };
  entry->buffer_names = [model] { return buffer_names_of(model.module()); };
  entry->gradient_names = [model] {
    return gradient_names(data_parallel::DataParallelAccess::replica(model)->reducer());
  };
  return entry;
}

std::shared_ptr<Checkpointable> reducer_entry(data_parallel::ReducerState& reducer) {
  return make_entry(
      [&reducer](StateWriter& out) {
        save_plan(out, reducer);
        if (auto* const check = DivergenceCheck::of(out))
          check->note_reducer(reducer.launcher().group());
      },
      [&reducer](StateReader& in) { load_plan(in, reducer); });
}

std::shared_ptr<Checkpointable> scheduler_entry(optim::LrScheduler& scheduler) {
  return make_entry(
      [&scheduler](StateWriter& out) {
        out.put("step_count", Tensor::from(scheduler.step_count()));
      },
      [&scheduler](StateReader& in) {
        const std::int64_t steps = count(in, "step_count");
        scheduler.factor_at(steps);  // The schedule may refuse the step.
        in.on_commit([&scheduler, steps] { scheduler.set_step_count(steps); });
      });
}

std::shared_ptr<Checkpointable> sampler_entry(DistributedSampler& sampler) {
  return make_entry(
      [&sampler](StateWriter& out) {
        out.put("epoch", Tensor::from(sampler.epoch()));
        out.put("samples_used", Tensor::from(sampler.position() * sampler.options().batch_size));
        out.put("sample_count", Tensor::from(sampler.sample_count()));
        out.put("shuffle", Tensor::from(sampler.options().shuffle));
        out.put("seed", Tensor::from(sampler.options().seed));
        out.put(feistel_key, Tensor::from(data_parallel::DataParallelAccess::shuffle(sampler) ==
                                          data_parallel::Shuffle::feistel));
      },
      [&sampler](StateReader& in) { load_sampler(in, sampler); });
}

std::shared_ptr<Checkpointable> generator_entry(Generator& generator) {
  return make_entry(
      [&generator](StateWriter& out) {
        const Generator::State state = generator.state();
        out.put("seed", Tensor::from(state.seed));
        out.put("stream", Tensor::from(state.stream));
        out.put("position", Tensor::from(state.position));
      },
      [&generator](StateReader& in) {
        in.on_commit([&generator, state = generator_state(in)] { generator.set_state(state); });
      });
}

// The seed is not loaded, so ranks that the program seeds alike stay alike, and others stay
// independent.
std::shared_ptr<Checkpointable> position_entry(Generator& generator) {
  return make_entry({}, [&generator](StateReader& in) {
    Generator::State state = generator.state();
    state.position = generator_state(in).position;
    in.on_commit([&generator, state] { generator.set_state(state); });
  });
}

std::shared_ptr<Checkpointable> tensor_entry(std::string_view name, const Tensor& tensor,
                                             TensorHolder holder) {
  if (!tensor.defined()) fail("Checkpointer::add_array: '{}' is an undefined tensor", name);
  const auto handle = std::make_shared<const Tensor>(tensor);
  const auto in_use = [handle, holder] {
    if (holder == TensorHolder::variable && tensor::TensorAccess::is_sole_owner(*handle)) {
      fail<StateError>(
          "the program no longer holds the tensor that it added, so its variable has been assigned "
          "another. Write to it with copy_from, or add the variable with add_object");
    }
    return *handle;
  };
  auto entry = make_entry([in_use](StateWriter& out) { out.put("", in_use()); },
                          [in_use](StateReader& in) {
                            in.restore({{"", in_use()}});
                          });
  entry->list_arrays = [handle] { return Checkpointable::Arrays{{"", handle->view()}}; };
  return entry;
}

}  // namespace cohort::detail::checkpoint
