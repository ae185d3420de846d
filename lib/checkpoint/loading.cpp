#include <cohort/comm/comm.hpp>

#include "checkpoint/directory.hpp"
#include "checkpoint/divergence.hpp"
#include "checkpoint/function_entry.hpp"
#include "checkpoint/save_load.hpp"
#include "checkpoint/stored_checkpoint.hpp"
#include "comm/internal.hpp"
#include "core/trace/trace.hpp"

namespace cohort::detail::checkpoint {
namespace {

/// The checkpoint to load. Rank 0 looks it up and broadcasts it, so that all ranks load the same
/// one.
struct LocatedCheckpoint {
  std::string tag{};  ///< Empty if there is no checkpoint.
  std::string manifest{};
  bool pinned = false;
};

LocatedCheckpoint look_up(const Directory& directory, std::optional<std::string_view> tag) {
  std::filesystem::path folder;
  if (tag) {
    folder = directory.find(*tag);
  } else {
    const std::vector<CheckpointInfo> all = directory.list();
    if (all.empty()) return {};
    folder = all.back().path;
  }
  return {folder.filename().string(), read_manifest_text(folder), is_pinned(folder)};
}

/// The entries that this rank loads, by name.
using WantedEntries = std::map<std::string, const Entry*>;

/// The manifest's tensors that all ranks need whole.
std::vector<std::string> needed_by_all(CollectiveSection& section, const Manifest& manifest,
                                       const WantedEntries& wanted) {
  std::vector<std::uint8_t> needed;
  section.run([&] {
    for (const auto& [name, tensor] : manifest.tensors) {
      const auto entry = wanted.find(name.substr(0, name.find('/')));
      needed.push_back(entry != wanted.end() &&
                       !entry->second->state->loads_slice_of(key_in(name, entry->first).value()));
    }
  });
  all_reduce(section.group(), needed, ReduceOp::min);
  std::vector<std::string> names;
  auto flag = needed.begin();
  for (const auto& [name, tensor] : manifest.tensors) {
    if (*flag++ != 0) names.push_back(name);
  }
  return names;
}

/// Each rank reads a share of the tensors, laid end to end, and gets the rest over the network.
void fetch_together(CollectiveSection& section, StoredCheckpoint& stored,
                    const std::vector<std::string>& names) {
  const Group& group = section.group();
  const auto layout_of = [&](const std::string& name) {
    return stored.manifest().tensors.at(name).layout();
  };
  std::uint64_t total = 0;
  for (const std::string& name : names) total += comm::round_up(layout_of(name).nbytes(), 64);
  const std::uint64_t share = share_of(total, group.size());
  const std::uint64_t low = share * group.rank();
  comm::Bytes all;
  Tensor block;
  section.run([&] {
    block = Tensor::empty({total}, DType::uint8);
    all = comm::bytes_at(block.mutable_view().data(), total);
    std::uint64_t start = 0;
    for (const std::string& name : names) {
      const Layout layout = layout_of(name);
      const std::uint64_t begin = std::max(start, low);
      const std::uint64_t end = std::min(start + layout.nbytes(), low + share);
      if (begin < end) {
        const auto first = static_cast<std::int64_t>((begin - start) / size_of(layout.dtype()));
        stored.read(name, first, all.subspan(begin, end - begin));
      }
      stored.fetched[name] = Tensor(block.storage(), layout, static_cast<std::int64_t>(start));
      start += comm::round_up(layout.nbytes(), 64);
    }
  });
  std::vector<std::size_t> counts(group.size());
  for (std::size_t rank = 0; rank < counts.size(); ++rank) {
    counts[rank] = comm::clip(all, share * rank, share).size();
  }
  const comm::Bytes mine = comm::clip(all, low, share);
  all_gather(group, mine, all, counts);
}

/// How many ranks now want an entry, and how many of those have a number that the saving job had.
struct LoaderCounts {
  int all = 0;
  int old = 0;

  /// Whether one rank saved the entry and one loads it. That rank, such as the driver of a
  /// distributed optimizer, may have another number in this job.
  bool has_sole_owner(const StoredEntry& saved) const {
    return saved.per_rank && saved.holders == 1 && all == 1;
  }
};

std::map<std::string, LoaderCounts> count_loaders(const Group& group, const Manifest& manifest,
                                                  const WantedEntries& wanted) {
  std::vector<int> counts;
  for (const auto& [name, entry] : manifest.entries) {
    counts.push_back(wanted.contains(name) ? 1 : 0);
    counts.push_back(group.rank() < manifest.ranks() ? counts.back() : 0);
  }
  all_reduce(group, counts);
  std::map<std::string, LoaderCounts> loaders;
  for (const auto& [name, entry] : manifest.entries) {
    loaders.emplace(name, LoaderCounts{counts[2 * loaders.size()], counts[2 * loaders.size() + 1]});
  }
  return loaders;
}

/// A search for arrays of a replicated entry whose values differed between the ranks that saved.
struct DifferenceSearch {
  /// The name of such an array in one rank's shard.
  std::optional<std::string> find(StoredCheckpoint& stored, int rank) const {
    const std::string stem = own_name(entry, "");
    const auto& places = stored.shard(rank).places();
    for (auto at = places.lower_bound(stem); at != places.end() && at->first.starts_with(stem);
         ++at) {
      const auto key = key_in(at->first, stem);
      if (key && !ignored.contains(std::string(*key))) return shared_name(entry, *key);
    }
    return {};
  }

  std::string describe(StoredCheckpoint& stored) const {
    return fmt::format("was saved by {} ranks, and '{}' differed between ranks 0 and {}",
                       stored.manifest().ranks(), find(stored, lowest_rank).value(), lowest_rank);
  }

  std::string entry;
  std::set<std::string> ignored;
  int lowest_rank = 0;  ///< The lowest rank whose shard has such an array.
};

/// The batch statistics of a model that loads as replicated, which may have differed.
std::set<std::string> batch_statistics(const WantedEntries& wanted, const std::string& name) {
  const auto entry = wanted.find(name);
  if (entry == wanted.end() || entry->second->scope != StateScope::replicated) return {};
  const auto* const model = dynamic_cast<const FunctionEntry*>(entry->second->state.get());
  if (model == nullptr || !model->buffer_names) return {};
  std::vector<std::string> names = model->buffer_names();
  std::erase_if(names, [](const std::string& key) { return !is_batch_statistic(key); });
  return {names.begin(), names.end()};
}

/// The arrays of replicated entries that differed between the ranks that saved. Left empty if the
/// number of ranks is unchanged, since each rank then gets its own values back.
struct DifferingArrays {
  /// Collective. Each rank reads some of the shards' headers.
  DifferingArrays(CollectiveSection& section, StoredCheckpoint& stored,
                  const WantedEntries& wanted) {
    const Group& group = section.group();
    const int ranks = stored.manifest().ranks();
    if (ranks == group.size()) return;
    std::vector<DifferenceSearch*> searches;
    std::vector<int> lowest;
    section.run([&] {
      for (const auto& [name, entry] : stored.manifest().entries) {
        if (!entry.per_rank)
          searches.push_back(&(found[name] = {name, batch_statistics(wanted, name)}));
      }
      lowest.assign(searches.size(), ranks);
      for (int old = 1 + group.rank(); old < ranks; old += group.size()) {
        for (std::size_t i = 0; i < searches.size(); ++i) {
          if (lowest[i] == ranks && searches[i]->find(stored, old)) lowest[i] = old;
        }
      }
    });
    all_reduce(group, lowest, ReduceOp::min);
    for (std::size_t i = 0; i < searches.size(); ++i) searches[i]->lowest_rank = lowest[i];
    std::erase_if(found, [&](const auto& item) { return item.second.lowest_rank == ranks; });
  }

  /// The searches that found something, by entry.
  std::map<std::string, DifferenceSearch> found;
};

/// Decides whose arrays each of this rank's entries gets, and has them read.
class EntryStager {
 public:
  EntryStager(CollectiveSection& section, const CheckpointSetup& setup, StoredCheckpoint& stored,
              const WantedEntries& wanted)
      : group_(section.group()),
        stored_(stored),
        wanted_(wanted),
        ranks_(stored.manifest().ranks()),
        loaders_(count_loaders(group_, stored.manifest(), wanted)),
        differing_(section, stored, wanted),
        names_(setup.entries) {}

  void stage(const Entry& entry) {
    const StoredEntry& saved = stored_.entry(entry.name);
    const LoaderCounts& loaders = loaders_.at(entry.name);
    const auto from = [&](std::optional<int> rank, Checkpointable& target) {
      EntryReader(stored_, entry.name, {rank, ranks_ == group_.size()}, &names_)
          .stage(target, staged);
    };
    if (loaders.has_sole_owner(saved)) return from(saved.first_holder, *entry.state);
    if (ranks_ == group_.size()) return from(group_.rank(), *entry.state);
    if (!differs_by_rank(entry.name)) return from({}, *entry.state);
    if (entry.scope == StateScope::replicated) refuse_as_replicated(entry.name);
    if (group_.rank() < ranks_) return from(group_.rank(), *entry.state);
    if (loaders.old == 0) {
      fail("'{}' has '{}' from ranks below {}, and none of those has added it now",
           stored_.folder().string(), entry.name, ranks_);
    }
    if (entry.for_new_rank) return from(group_.rank() % ranks_, *entry.for_new_rank);
    left_as_is_.push_back(entry.name);
  }

  /// Collective. Rank 0 gives the warnings.
  void report() const {
    std::vector<std::vector<std::string>> left;
    if (group_.size() > ranks_) left = gather_object(group_, left_as_is_, 0);
    const auto warnings = gather_object(group_, staged.warnings, 0);
    if (group_.rank() != 0) return;
    std::set<std::string> given;
    for (const std::vector<std::string>& of_rank : warnings) {
      for (const std::string& warning : of_rank) {
        if (given.insert(warning).second) warn(warning);
      }
    }
    std::map<std::string, std::vector<int>> without;
    for (int rank = 0; rank < std::ssize(left); ++rank) {
      for (const std::string& name : left[rank]) without[name].push_back(rank);
    }
    for (const auto& [name, ranks] : without) {
      warn(fmt::format("Checkpointer: '{}' was saved by {} ranks, so '{}' is left as it was on {}",
                       stored_.folder().string(), ranks_, name, comm::in_words(ranks)));
    }
    for (const auto& [name, loaders] : loaders_) {
      const int holders = stored_.entry(name).holders;
      const bool expendable = wanted_.contains(name) && wanted_.at(name)->for_new_rank;
      if (!differs_by_rank(name) || expendable || loaders.old == 0 || loaders.old >= holders)
        continue;
      warn(fmt::format(
          "Checkpointer: '{}' has '{}' from {} ranks, and only {} loaded it. The "
          "others' stay in that checkpoint until it is pruned or replaced. Pin it, or read them "
          "with C++'s CheckpointReader",
          stored_.folder().string(), name, holders, loaders.old));
    }
  }

  StagedLoad staged;

 private:
  bool differs_by_rank(const std::string& entry) const {
    return stored_.entry(entry).per_rank || differing_.found.contains(entry);
  }

  [[noreturn]] void refuse_as_replicated(const std::string& entry) const {
    const auto found = differing_.found.find(entry);
    fail(
        "'{}' {}, so {} cannot load it as a replicated one. Load it on {} ranks. A checkpointer "
        "can also add '{}' with {}, which gives rank r what rank r saved; or in C++, name it in "
        "LoadOptions::skip and use a CheckpointReader",
        stored_.folder().string(),
        found != differing_.found.end()
            ? found->second.describe(stored_)
            : fmt::format("has an entry '{}' for each of {} ranks", entry, ranks_),
        group_.size(), ranks_, entry, per_rank_scope);
  }

  const Group& group_;
  StoredCheckpoint& stored_;
  const WantedEntries& wanted_;
  int ranks_;  ///< Of the job that saved.
  std::map<std::string, LoaderCounts> loaders_;
  DifferingArrays differing_;
  ArrayNames names_;
  std::vector<std::string> left_as_is_;
};

/// Goes on after a failure, since the other ranks may be waiting in a later change.
void commit(const std::vector<std::function<void()>>& changes) {
  std::exception_ptr failure;
  for (const auto& change : changes) {
    try {
      change();
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  }
  // Not rethrown as it is, because the other errors of a load promise that nothing has changed.
  if (failure) fail<StateError>("the state is only partly loaded: {}", message_of(failure));
}

}  // namespace

std::optional<CheckpointInfo> load_entries(CollectiveSection& section, const CheckpointSetup& setup,
                                           std::optional<std::string_view> tag,
                                           const LoadOptions& options) {
  const trace::Span span(trace::SpanKind::checkpoint, "load checkpoint");
  const Group& group = section.group();
  LocatedCheckpoint found;
  section.run_on_root(
      [&] { found = look_up(Directory(setup.directory, section.heartbeat()), tag); });
  broadcast_object(group, found, 0);
  if (found.tag.empty()) return {};

  std::optional<StoredCheckpoint> stored;
  WantedEntries wanted;
  section.run([&] {
    stored.emplace(setup.directory / found.tag, found.manifest, section.heartbeat());
    for (const Entry& entry : setup.entries) {
      if (std::ranges::count(options.skip, entry.name) != 0) continue;
      stored->entry(entry.name,
                    ". Load it with only those entries; in C++, a Checkpointer can also leave one "
                    "as it is, with LoadOptions::skip");
      wanted[entry.name] = &entry;
    }
  });
  const Manifest& manifest = stored->manifest();
  EntryStager stager(section, setup, *stored, wanted);
  fetch_together(section, *stored, needed_by_all(section, manifest, wanted));

  section.run([&] {
    for (const Entry& entry : setup.entries) {
      if (wanted.contains(entry.name)) stager.stage(entry);
    }
    about(stored->folder(), [&] { stager.staged.require_consistent(); });
  });
  // No heartbeats from here on: a change may be a collective on the caller's group.
  section.run([&] { commit(stager.staged.changes); });
  stager.report();
  return info_of(stored->folder(), manifest, found.pinned);
}

}  // namespace cohort::detail::checkpoint
