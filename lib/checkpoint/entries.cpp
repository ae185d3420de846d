#include "checkpoint/entries.hpp"

#include <numeric>

#include <cohort/data_parallel/distributed_sampler.hpp>

#include "checkpoint/function_entry.hpp"
#include "data_parallel/shard.hpp"
#include "optim/saved_state.hpp"

namespace cohort::detail {
namespace {

constexpr const char* order_key = ".bucket_order";
constexpr const char* gradients_key = ".gradients";
constexpr const char* sizes_key = ".sizes";

template <class T>
T number(StateReader& in, std::string_view key) {
  return in.get(key, Layout(dtype_of<T>, {})).template item<T>();
}

std::int64_t count(StateReader& in, std::string_view key) {
  const auto value = number<std::int64_t>(in, key);
  if (value < 0) fail("'{}' is negative: {}", key, value);
  return value;
}

std::vector<std::string> gradient_names(const ReducerState& reducer) {
  std::vector<std::string> names;
  for (const GradientInfo& info : reducer.infos()) names.push_back(info.name);
  return names;
}

struct SavedPlan {
  /// None on another number of ranks, where sums round differently whatever the buckets are.
  static std::optional<SavedPlan> read(StateReader& in) {
    if (!in.on_same_ranks() || !in.layout(order_key)) return {};
    SavedPlan plan{in.get_object<std::vector<std::string>>(gradients_key),
                   in.get(order_key).to_vector<std::size_t>()};
    std::vector<std::size_t> all(plan.names.size());
    std::iota(all.begin(), all.end(), 0);
    std::vector<std::size_t> sorted = plan.order;
    std::ranges::sort(sorted);
    if (!sorted.empty() && sorted != all) fail("the bucket order is not one of the gradients");
    return plan;
  }

  void resume(ReducerState& reducer) const {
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

/// A tied tensor is there once.
NamedTensors tensors_of(const nn::Module& model) {
  NamedTensors all = model.named_parameters();
  std::ranges::move(model.named_buffers(), std::back_inserter(all));
  return all;
}

void put_all(StateWriter& out, const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) out.put(name, tensor);
}

std::vector<std::int64_t> sizes_of(const std::vector<Tensor>& parameters) {
  std::vector<std::int64_t> sizes(parameters.size());
  std::ranges::transform(parameters, sizes.begin(), &Tensor::numel);
  return sizes;
}

/// Parameters that have never been updated have no state to show a difference.
void require_sizes(StateReader& in, const std::vector<Tensor>& parameters) {
  const auto saved = in.get(sizes_key).to_vector<std::int64_t>();
  const auto sizes = sizes_of(parameters);
  if (saved.size() != sizes.size()) {
    fail("the optimizer had {} parameters, and has {} now", saved.size(), sizes.size());
  }
  const auto [was, is] = std::ranges::mismatch(saved, sizes);
  if (was == saved.end()) return;
  fail("parameter {} had {} elements, and has {} now", was - saved.begin(), *was, *is);
}

/// Whether a key is of an array with a parameter's shape.
bool is_state_array(std::string_view key) {
  const auto parameter = parameter_in(key);
  return parameter && key != state_key(*parameter, "step");
}

/// Puts the slices under the keys that a local optimizer would give the whole arrays.
void save_shard(StateWriter& out, const Shard& shard) {
  out.put(sizes_key, Tensor::from(sizes_of(shard.claimed())));
  for (const auto& [name, values] : shard.optimizer->state_dict()) {
    const auto index = parameter_in(name);
    if (!index) {
      out.put(name, values);
      continue;
    }
    const Shard::Piece& piece = shard.pieces()[*index];
    const std::size_t parameter = piece.parameter.value();
    const std::string key = with_parameter(name, parameter);
    if (!piece.gradient) {
      out.put(key, values);
    } else if (is_state_array(key)) {
      out.put_slice(key, shard.claimed()[parameter].shape(), piece.first, values);
    } else if (piece.first == 0) {
      out.put_slice(key, {}, 0, values);
    }
  }
}

void load_shard(StateReader& in, const Shard& shard) {
  require_sizes(in, shard.claimed());
  const std::vector<Shard::Piece>& pieces = shard.pieces();
  std::map<std::size_t, std::size_t> piece_of;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    if (pieces[i].parameter) piece_of[*pieces[i].parameter] = i;
  }
  NamedTensors state;
  for (const std::string& key : in.keys()) {
    const auto parameter = parameter_in(key);
    if (!parameter) {
      state.push_back({key, in.get(key)});
    } else if (const auto found = piece_of.find(*parameter); found != piece_of.end()) {
      const Shard::Piece& piece = pieces[found->second];
      const bool sliced = piece.gradient && is_state_array(key);
      if (sliced) in.require(key, shard.claimed()[*parameter].layout());
      state.push_back(
          {with_parameter(key, found->second),
           sliced ? in.get_slice(key, piece.first, piece.values.numel()) : in.get(key)});
    }
  }
  try {
    in.on_commit(shard.optimizer->stage_state_dict(state));
  } catch (const ArgumentError& error) {
    const auto index = parameter_in(error.what());
    if (!index) throw;
    throw ArgumentError(with_parameter(error.what(), pieces.at(*index).parameter.value()));
  }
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
  if (used % options.batch_size != 0 || (used > 0 && used >= sampler.sample_count())) {
    fail("{} samples of the epoch were used, which is no step with a batch_size of {}", used,
         options.batch_size);
  }
  in.on_commit([&sampler, epoch = count(in, "epoch"), step = used / options.batch_size] {
    sampler.set_epoch(epoch);
    sampler.set_position(step);
  });
}

Generator::State generator_state(StateReader& in) {
  return {number<std::uint64_t>(in, "seed"), number<std::uint64_t>(in, "stream"),
          number<std::uint64_t>(in, "position")};
}

}  // namespace

void save_plan(StateWriter& out, const ReducerState& reducer) {
  if (reducer.window().is_open()) {
    fail<StateError>(
        "gradients are accumulating, and a checkpoint holds none; save after the optimizer's step");
  }
  out.put_object(gradients_key, gradient_names(reducer));
  out.put(order_key, Tensor::from(reducer.seen_order()));
}

void load_plan(StateReader& in, ReducerState& reducer) {
  in.on_commit([&reducer, plan = SavedPlan::read(in)] {
    reducer.clear();
    if (plan) plan->resume(reducer);
  });
}

void load_plan(StateReader& in, Replica& replica) {
  in.on_commit([&replica, plan = SavedPlan::read(in)] {
    replica.drop_gradients();
    if (!plan) return;
    replica.admit_newcomers();  // Which would otherwise replace the reducer, plan and all.
    plan->resume(replica.reducer());
  });
}

std::shared_ptr<Checkpointable> module_entry(const nn::Module& model) {
  return make_entry([model](StateWriter& out) { put_all(out, tensors_of(model)); },
                    [model](StateReader& in) {
                      in.restore(tensors_of(model));
                      in.on_commit([model] { model.zero_grad(); });
                    });
}

std::shared_ptr<Checkpointable> replica_entry(const DistributedDataParallel& model) {
  return make_entry(
      [model](StateWriter& out) {
        model.replica().adopt_gradients();
        save_plan(out, model.replica().reducer());
        put_all(out, tensors_of(model.module()));
      },
      [model](StateReader& in) {
        in.restore(tensors_of(model.module()));
        load_plan(in, model.replica());
      });
}

std::shared_ptr<Checkpointable> reducer_entry(ReducerState& reducer) {
  return make_entry([&reducer](StateWriter& out) { save_plan(out, reducer); },
                    [&reducer](StateReader& in) { load_plan(in, reducer); });
}

std::shared_ptr<Checkpointable> optimizer_entry(optim::Optimizer& optimizer) {
  return make_entry(
      [&optimizer](StateWriter& out) {
        out.put(sizes_key, Tensor::from(sizes_of(optimizer.parameters())));
        put_all(out, optimizer.state_dict());
      },
      [&optimizer](StateReader& in) {
        require_sizes(in, optimizer.parameters());
        NamedTensors state;
        for (const std::string& key : in.keys()) state.push_back({key, in.get(key)});
        in.on_commit(optimizer.stage_state_dict(state));
      });
}

std::shared_ptr<Checkpointable> sharded_entry(std::shared_ptr<Shard> shard) {
  const auto sliced = [shard](std::string_view key) {
    if (!is_state_array(key)) return false;
    const std::size_t parameter = parameter_in(key).value();
    return std::ranges::none_of(shard->pieces(), [&](const Shard::Piece& piece) {
      return piece.parameter == parameter && !piece.gradient;
    });
  };
  return make_entry([shard](StateWriter& out) { save_shard(out, *shard); },
                    [shard](StateReader& in) { load_shard(in, *shard); }, sliced);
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

// Ranks that the program seeds alike thus stay alike, and others stay independent.
std::shared_ptr<Checkpointable> position_entry(Generator& generator) {
  return make_entry({}, [&generator](StateReader& in) {
    Generator::State state = generator.state();
    state.position = generator_state(in).position;
    in.on_commit([&generator, state] { generator.set_state(state); });
  });
}

std::shared_ptr<Checkpointable> tensor_entry(const Tensor& tensor) {
  return make_entry([tensor](StateWriter& out) { out.put("", tensor); },
                    [tensor](StateReader& in) {
                      in.restore({{"", tensor}});
                    });
}

}  // namespace cohort::detail
