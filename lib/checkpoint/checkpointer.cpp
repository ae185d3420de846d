#include <cohort/checkpoint/checkpointer.hpp>

#include <cohort/comm/objects.hpp>
#include <cohort/data_parallel/sharded_optimizer.hpp>

#include "checkpoint/directory.hpp"
#include "checkpoint/entries.hpp"
#include "checkpoint/save_load.hpp"
#include "comm/internal.hpp"
#include "data_parallel/replica/access.hpp"

namespace cohort {

using namespace detail::checkpoint;
using detail::fail;
using detail::comm::Name;
using detail::data_parallel::DataParallelAccess;

struct Checkpointer::State {
  /// Collective. Checks that all ranks make this call with these arguments. The check uses the
  /// caller's group, so that it detects a rank that is in another collective there.
  CollectiveSection begin(Name operation, std::optional<std::string_view> tag,
                          const std::string& terms = "") const {
    const std::string description = (tag ? fmt::format("'{}'", *tag) : "") + terms;
    check_together(channel_of(group), operation, description, [&] {
      in_context(operation.text, [&] {
        if (tag) require_plain_name("a tag", *tag);
      });
    });
    return {private_group, operation.text};
  }

  std::string replicated_entries(const std::vector<std::string>& skipped = {}) const {
    std::string list;
    for (const Entry& entry : setup.entries) {
      if (entry.scope == StateScope::replicated && std::ranges::count(skipped, entry.name) == 0) {
        list += fmt::format("\nthe replicated entry '{}'", entry.name);
      }
    }
    return list;
  }

  void change(Name operation, std::string_view tag,
              const std::function<void(Directory&)>& action) const {
    CollectiveSection section = begin(operation, tag);
    section.run_on_root([&] {
      Directory directory(setup.directory, section.heartbeat());
      action(directory);
    });
  }

  Group group;
  /// A duplicate of `group`, so that no message of a checkpoint matches one of the caller's.
  Group private_group;
  CheckpointSetup setup;
};

Checkpointer::Checkpointer(const Group& group, const std::filesystem::path& directory,
                           const CheckpointerOptions& options) {
  std::filesystem::path path;
  check_together(channel_of(group), "Checkpointer",
                 fmt::format("keep_last {}, default_generator {}", options.keep_last,
                             options.default_generator),
                 [&] {
                   if (options.keep_last < 0) {
                     fail("Checkpointer: keep_last is {}; 0 keeps all", options.keep_last);
                   }
                   path = in_context("Checkpointer", [&] { return normalized(directory); });
                 });
  state_ = std::make_unique<State>(State{group, group.duplicate(), {path, options}});
  if (options.default_generator) add("default_generator", default_generator());
}

Checkpointer::Checkpointer(Checkpointer&&) noexcept = default;
Checkpointer& Checkpointer::operator=(Checkpointer&&) noexcept = default;
Checkpointer::~Checkpointer() = default;

void Checkpointer::add(std::string_view name, std::shared_ptr<Checkpointable> entry,
                       StateScope scope) {
  std::vector<Entry>& entries = state_->setup.entries;
  in_context("Checkpointer::add", [&] {
    require_plain_name("an entry's name", name);
    if (name == "__metadata__") fail("safetensors reserves the name '{}'", name);
    if (!entry) fail("entry '{}' is null", name);
    if (std::ranges::count(entries, name, &Entry::name) != 0) {
      fail("there is an entry '{}' already", name);
    }
  });
  entries.push_back({std::string(name), scope, std::move(entry)});
}

void Checkpointer::add(std::string_view name, const nn::Module& model, StateScope scope) {
  add(name, module_entry(model), scope);
}

void Checkpointer::add(std::string_view name, const DistributedDataParallel& model,
                       StateScope scope) {
  add(name, replica_entry(model), scope);
}

void Checkpointer::add(std::string_view name, Reducer& reducer, StateScope scope) {
  add(name, reducer_entry(DataParallelAccess::state(reducer)), scope);
}

void Checkpointer::add(std::string_view name, optim::Optimizer& optimizer, StateScope scope) {
  add(name, optimizer_entry(optimizer), scope);
}

void Checkpointer::add(std::string_view name, ShardedOptimizer& optimizer) {
  add(name, sharded_entry(DataParallelAccess::shard(optimizer)));
}

void Checkpointer::add(std::string_view name, const DistributedOptimizer& optimizer) {
  add(name, distributed_entry(optimizer), StateScope::per_rank);
}

void Checkpointer::add(std::string_view name, const std::vector<rpc::RRef<Tensor>>& tensors) {
  add(name, remote_entry(tensors), StateScope::per_rank);
}

void Checkpointer::add(std::string_view name, optim::LrScheduler& scheduler, StateScope scope) {
  add(name, scheduler_entry(scheduler), scope);
}

void Checkpointer::add(std::string_view name, DistributedSampler& sampler, StateScope scope) {
  add(name, sampler_entry(sampler), scope);
}

void Checkpointer::add(std::string_view name, Generator& generator, StateScope scope) {
  add(name, generator_entry(generator), scope);
  state_->setup.entries.back().for_new_rank = position_entry(generator);
}

void Checkpointer::add_tensor(std::string_view name, const Tensor& tensor, StateScope scope) {
  add(name, tensor_entry(name, tensor, TensorHolder::constant), scope);
}

void Checkpointer::add_tensor(std::string_view name, Tensor& variable, StateScope scope) {
  add(name, tensor_entry(name, variable, TensorHolder::variable), scope);
}

CheckpointInfo Checkpointer::save(std::string_view tag, const SaveOptions& options) {
  CollectiveSection section =
      state_->begin("Checkpointer::save", tag,
                    fmt::format("{}{}{}", options.pin ? ", pinned" : "",
                                options.allow_divergence ? ", allow_divergence" : "",
                                state_->replicated_entries()));
  return save_entries(section, state_->setup, tag, options);
}

CheckpointInfo Checkpointer::load(std::string_view tag, const LoadOptions& options) {
  CollectiveSection section =
      state_->begin("Checkpointer::load", tag, state_->replicated_entries(options.skip));
  return load_entries(section, state_->setup, tag, options).value();
}

std::optional<CheckpointInfo> Checkpointer::load_latest(const LoadOptions& options) {
  CollectiveSection section =
      state_->begin("Checkpointer::load_latest", {}, state_->replicated_entries(options.skip));
  return load_entries(section, state_->setup, {}, options);
}

std::vector<CheckpointInfo> Checkpointer::list() const {
  const auto fields_of = [](CheckpointInfo& info) {
    return std::tie(info.tag, info.sequence, info.ranks, info.pinned, info.metadata, info.problem);
  };
  std::vector<std::tuple<std::string, std::int64_t, int, bool, std::map<std::string, std::string>,
                         std::string>>
      rows;
  CollectiveSection section = state_->begin("Checkpointer::list", {});
  section.run_on_root([&] {
    for (CheckpointInfo& info : Directory(state_->setup.directory, section.heartbeat()).list()) {
      rows.emplace_back(fields_of(info));
    }
  });
  broadcast_object(section.group(), rows, 0);
  std::vector<CheckpointInfo> all(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    fields_of(all[i]) = std::move(rows[i]);
    all[i].path = state_->setup.directory / all[i].tag;
  }
  return all;
}

void Checkpointer::pin(std::string_view tag) {
  state_->change("Checkpointer::pin", tag,
                 [&](Directory& directory) { directory.set_pinned(tag, true); });
}

void Checkpointer::unpin(std::string_view tag) {
  state_->change("Checkpointer::unpin", tag,
                 [&](Directory& directory) { directory.set_pinned(tag, false); });
}

void Checkpointer::remove(std::string_view tag) {
  state_->change("Checkpointer::remove", tag, [&](Directory& directory) { directory.remove(tag); });
}

}  // namespace cohort
