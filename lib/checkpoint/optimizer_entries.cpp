#include "checkpoint/context.hpp"
#include "checkpoint/divergence.hpp"
#include "checkpoint/entries.hpp"
#include "checkpoint/function_entry.hpp"
#include "checkpoint/parameter_matching.hpp"
#include "data_parallel/sharding/shard.hpp"
#include "optim/access.hpp"
#include "optim/saved_state.hpp"

namespace cohort::detail::checkpoint {
namespace {

constexpr const char* sizes_key = ".sizes";

using OptimizedParameters = std::vector<OptimizedParameter>;

OptimizedParameter optimized(const Tensor& parameter, std::size_t group) {
  return {parameter.view(), group, std::to_string(parameter.numel())};
}

OptimizedParameters parameters_of(const optim::Optimizer& optimizer) {
  OptimizedParameters all;
  for (const Tensor& parameter : optimizer.parameters())
    all.push_back(optimized(parameter, optimizer.group_of(all.size())));
  return all;
}

OptimizedParameters parameters_of(const data_parallel::Shard& shard) {
  OptimizedParameters all;
  for (std::size_t i = 0; i < shard.parameters().size(); ++i)
    all.push_back(optimized(shard.parameters()[i], shard.group_of(i)));
  return all;
}

void put_parameters(StateWriter& out, const OptimizedParameters& parameters) {
  std::vector<std::int64_t> sizes;
  for (const OptimizedParameter& parameter : parameters) sizes.push_back(parameter.values.numel());
  out.put(sizes_key, Tensor::from(sizes));
  put_parameter_names(out, parameters);
}

/// The saved keys, each with the key that the optimizer has for it now.
std::vector<std::pair<std::string, std::string>> renumbered_keys(StateReader& in,
                                                                 const OptimizedParameters& present,
                                                                 std::size_t group_count) {
  // Parameters that have never been updated have no state to show a difference.
  const auto sizes = in.get(sizes_key).to_vector<std::int64_t>();
  if (sizes.size() != present.size()) {
    fail("the optimizer had {} parameters, and has {} now; {}", sizes.size(), present.size(),
         other_parameters_remedy);
  }
  std::vector<SavedParameter> saved;
  for (const std::int64_t size : sizes) {
    const std::string steps = optim::state_key(saved.size(), "step");
    saved.push_back({std::to_string(size), [&in, steps] {
                       return in.layout(steps) ? in.get(steps).item<std::int64_t>() : 0;
                     }});
  }
  for (const std::string& key : in.keys()) {
    if (const auto parameter = optim::parameter_in(key);
        is_state_array(key) && *parameter < saved.size())
      saved[*parameter].shape = in.layout(key)->shape();
  }
  const Renumbering numbers = match_parameters(in, saved, present, group_count);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const std::int64_t size = present[numbers.parameters[i]].values.numel();
    if (size != sizes[i]) {
      fail("parameter {} had {} elements, and has {} now; {}", i, sizes[i], size,
           other_parameters_remedy);
    }
  }

  std::map<std::string, std::string> rates;
  for (std::size_t group = 0; group < group_count; ++group)
    rates[optim::lr_key(group)] = optim::lr_key(numbers.groups[group]);
  std::vector<std::pair<std::string, std::string>> keys;
  for (const std::string& key : in.keys()) {
    const auto parameter = optim::parameter_in(key);
    if (parameter && *parameter < sizes.size()) {
      keys.emplace_back(key, optim::with_parameter(key, numbers.parameters[*parameter]));
    } else {
      keys.emplace_back(key, rates.contains(key) ? rates.at(key) : key);
    }
  }
  return keys;
}

void save_optimizer(StateWriter& out, const optim::Optimizer& optimizer) {
  put_parameters(out, parameters_of(optimizer));
  for (const auto& [key, values] : optimizer.state_dict()) {
    // Those that have been updated have a step count.
    if (const auto index = optim::parameter_in(key); index && !is_state_array(key))
      check_optimized(out, *index, optimizer.parameters()[*index]);
    put_finite(out, key, values);
  }
}

void load_optimizer(StateReader& in, optim::Optimizer& optimizer) {
  NamedTensors state;
  for (const auto& [saved, key] :
       renumbered_keys(in, parameters_of(optimizer), optimizer.group_count())) {
    state.push_back({key, in.get(saved)});
  }
  in.on_commit(optim::OptimizerAccess::stage_state_dict(optimizer, state));
}

/// Puts the slices under the keys that a local optimizer would give the whole arrays.
void save_shard(StateWriter& out, const data_parallel::Shard& shard) {
  put_parameters(out, parameters_of(shard));
  DivergenceCheck* const check = DivergenceCheck::of(out);
  for (const auto& [name, values] : shard.optimizer().state_dict()) {
    const auto index = optim::parameter_in(name);
    if (!index) {
      out.put(name, values);
      continue;
    }
    const data_parallel::Shard::Slice& piece = shard.slices()[*index];
    const std::size_t parameter = piece.parameter.value();
    const std::string key = optim::with_parameter(name, parameter);
    if (!is_state_array(key)) check_optimized(out, parameter, shard.parameters()[parameter]);
    if (!piece.slot) {
      put_finite(out, key, values);
    } else if (is_state_array(key)) {
      out.put_slice(key, shard.parameters()[parameter].shape(), piece.first, values);
      if (check != nullptr) check->require_finite(subject_of(key), values);
    } else if (piece.first == 0) {
      out.put_slice(key, {}, 0, values);
    }
  }
}

void load_shard(StateReader& in, const data_parallel::Shard& shard) {
  const std::vector<data_parallel::Shard::Slice>& pieces = shard.slices();
  std::map<std::size_t, std::size_t> piece_of;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    if (pieces[i].parameter) piece_of[*pieces[i].parameter] = i;
  }
  NamedTensors state;
  for (const auto& [saved, key] :
       renumbered_keys(in, parameters_of(shard), shard.optimizer().group_count())) {
    const auto parameter = optim::parameter_in(key);
    if (!parameter) {
      state.push_back({key, in.get(saved)});
    } else if (const auto found = piece_of.find(*parameter); found != piece_of.end()) {
      const data_parallel::Shard::Slice& piece = pieces[found->second];
      const bool sliced = piece.slot && is_state_array(key);
      if (sliced) in.require(saved, shard.parameters()[*parameter].layout());
      state.push_back(
          {optim::with_parameter(key, found->second),
           sliced ? in.get_slice(saved, piece.first, piece.values.numel()) : in.get(saved)});
    }
  }
  try {
    in.on_commit(optim::OptimizerAccess::stage_state_dict(shard.optimizer(), state));
  } catch (const ArgumentError& error) {
    const auto index = optim::parameter_in(error.what());
    if (!index) throw;
    throw ArgumentError(optim::with_parameter(error.what(), pieces.at(*index).parameter.value()));
  }
}

}  // namespace

std::shared_ptr<Checkpointable> optimizer_entry(optim::Optimizer& optimizer) {
  return make_entry([&optimizer](StateWriter& out) { save_optimizer(out, optimizer); },
                    [&optimizer](StateReader& in) { load_optimizer(in, optimizer); });
}

std::shared_ptr<Checkpointable> sharded_entry(std::shared_ptr<data_parallel::Shard> shard) {
  // If the parameters have changed places, this only costs some reading.
  const auto sliced = [shard](std::string_view key) {
    if (!is_state_array(key)) return false;
    const std::size_t parameter = optim::parameter_in(key).value();
    return std::ranges::none_of(shard->slices(), [&](const data_parallel::Shard::Slice& piece) {
      return piece.parameter == parameter && !piece.slot;
    });
  };
  return make_entry([shard](StateWriter& out) { save_shard(out, *shard); },
                    [shard](StateReader& in) { load_shard(in, *shard); }, sliced);
}

}  // namespace cohort::detail::checkpoint
