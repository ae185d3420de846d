#include <cohort/comm/comm.hpp>

#include "checkpoint/directory.hpp"
#include "checkpoint/job.hpp"
#include "checkpoint/stored_checkpoint.hpp"
#include "comm/bytes.hpp"
#include "core/trace.hpp"

namespace cohort::detail {
namespace {

/// What rank 0 finds for all, so that they cannot see different checkpoints.
struct Finding {
  std::string tag{};  ///< Empty if there is none.
  std::string manifest{};
  bool pinned = false;
};

Finding look_up(const Directory& directory, std::optional<std::string_view> tag) {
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

/// By name.
using Wanted = std::map<std::string, const Entry*>;

/// The manifest's tensors that all ranks need whole.
std::vector<std::string> needed_by_all(Teamwork& team, const Manifest& manifest,
                                       const Wanted& wanted) {
  std::vector<std::uint8_t> needed;
  team.run([&] {
    for (const auto& [name, tensor] : manifest.tensors) {
      const auto entry = wanted.find(name.substr(0, name.find('/')));
      needed.push_back(entry != wanted.end() &&
                       !entry->second->state->loads_slice_of(key_in(name, entry->first).value()));
    }
  });
  all_reduce(team.group(), needed, ReduceOp::min);
  std::vector<std::string> names;
  auto flag = needed.begin();
  for (const auto& [name, tensor] : manifest.tensors) {
    if (*flag++ != 0) names.push_back(name);
  }
  return names;
}

/// Each rank reads a share of the tensors, laid end to end, and gets the rest over the network.
void fetch_together(Teamwork& team, StoredCheckpoint& stored,
                    const std::vector<std::string>& names) {
  const Group& group = team.group();
  const auto layout_of = [&](const std::string& name) {
    return stored.manifest().tensors.at(name).layout();
  };
  std::uint64_t total = 0;
  for (const std::string& name : names) total += round_up(layout_of(name).nbytes(), 64);
  const std::uint64_t share = share_of(total, group.size());
  const std::uint64_t low = share * group.rank();
  Bytes all;
  Tensor block;
  team.run([&] {
    block = Tensor::empty({total}, DType::uint8);
    all = bytes_at(block.mutable_view().data(), total);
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
      start += round_up(layout.nbytes(), 64);
    }
  });
  std::vector<std::size_t> counts(group.size());
  for (std::size_t rank = 0; rank < counts.size(); ++rank) {
    counts[rank] = clip(all, share * rank, share).size();
  }
  const Bytes mine = clip(all, low, share);
  all_gather(group, mine, all, counts);
}

/// How many ranks now want an entry, and how many of those have a number that the saving job had.
struct Takers {
  int all = 0;
  int old = 0;

  /// The one rank that drives something may have another number in this job.
  bool follow(const StoredEntry& saved) const {
    return saved.per_rank && saved.holders == 1 && all == 1;
  }
};

std::map<std::string, Takers> count_takers(const Group& group, const Manifest& manifest,
                                           const Wanted& wanted) {
  std::vector<int> counts;
  for (const auto& [name, entry] : manifest.entries) {
    counts.push_back(wanted.contains(name) ? 1 : 0);
    counts.push_back(group.rank() < manifest.ranks() ? counts.back() : 0);
  }
  all_reduce(group, counts);
  std::map<std::string, Takers> takers;
  for (const auto& [name, entry] : manifest.entries) {
    takers.emplace(name, Takers{counts[2 * takers.size()], counts[2 * takers.size() + 1]});
  }
  return takers;
}

std::vector<std::function<void()>> stage(const Group& group, StoredCheckpoint& stored,
                                         const Entry& entry, const Takers& takers) {
  const StoredEntry& saved = stored.entry(entry.name);
  const int ranks = stored.manifest().ranks();
  const auto from = [&](std::optional<int> rank, Checkpointable& target) {
    return EntryReader(stored, entry.name, {rank, ranks == group.size()}).stage(target);
  };
  if (takers.follow(saved)) return from(saved.first_holder, *entry.state);
  if (ranks == group.size()) return from(group.rank(), *entry.state);
  if (!saved.per_rank) return from({}, *entry.state);
  if (entry.scope == StateScope::replicated) {
    fail("'{}' has an entry '{}' for each of {} ranks, so {} cannot load it as a replicated one",
         stored.folder().string(), entry.name, ranks, group.size());
  }
  if (group.rank() < ranks) return from(group.rank(), *entry.state);
  if (takers.old == 0) {
    fail("'{}' has '{}' from ranks below {}, and none of those has added it now",
         stored.folder().string(), entry.name, ranks);
  }
  if (entry.for_new_rank) return from(group.rank() % ranks, *entry.for_new_rank);
  return {};
}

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
  // Not as it was thrown, because those errors say that nothing has changed.
  if (failure) fail<StateError>("the state is only partly loaded: {}", message_of(failure));
}

void warn_of_unread(const StoredCheckpoint& stored, const Wanted& wanted,
                    const std::map<std::string, Takers>& all_takers) {
  for (const auto& [name, takers] : all_takers) {
    const StoredEntry& saved = stored.entry(name);
    const bool expendable = wanted.contains(name) && wanted.at(name)->for_new_rank;
    if (!saved.per_rank || expendable || takers.old == 0 || takers.old >= saved.holders) continue;
    warn(
        fmt::format("Checkpointer: '{}' has '{}' from {} ranks, and only {} loaded it. A "
                    "CheckpointReader gives the others'",
                    stored.folder().string(), name, saved.holders, takers.old));
  }
}

}  // namespace

std::optional<CheckpointInfo> load_job(Teamwork& team, const Job& job,
                                       std::optional<std::string_view> tag,
                                       const LoadOptions& options) {
  const trace::Span span(trace::Kind::checkpoint, "load checkpoint");
  const Group& group = team.group();
  Finding found;
  team.run_on_root([&] { found = look_up(Directory(job.directory, team.tick()), tag); });
  broadcast_object(group, found, 0);
  if (found.tag.empty()) return {};

  std::optional<StoredCheckpoint> stored;
  Wanted wanted;
  team.run([&] {
    stored.emplace(job.directory / found.tag, found.manifest, team.tick());
    for (const Entry& entry : job.entries) {
      if (std::ranges::count(options.skip, entry.name) != 0) continue;
      stored->entry(entry.name, ". LoadOptions::skip leaves an entry as it is");
      wanted[entry.name] = &entry;
    }
  });
  const Manifest& manifest = stored->manifest();
  const std::map<std::string, Takers> takers = count_takers(group, manifest, wanted);
  fetch_together(team, *stored, needed_by_all(team, manifest, wanted));

  std::vector<std::function<void()>> changes;
  team.run([&] {
    for (const Entry& entry : job.entries) {
      if (!wanted.contains(entry.name)) continue;
      std::ranges::move(stage(group, *stored, entry, takers.at(entry.name)),
                        std::back_inserter(changes));
    }
  });
  // No ticks from here on: a change may be collective on the caller's group.
  team.run([&] { commit(changes); });
  if (group.rank() == 0) warn_of_unread(*stored, wanted, takers);
  return info_of(stored->folder(), manifest, found.pinned);
}

}  // namespace cohort::detail
