#include <set>

#include <cohort/comm/comm.hpp>

#include "checkpoint/array_names.hpp"
#include "checkpoint/directory.hpp"
#include "checkpoint/divergence.hpp"
#include "checkpoint/save_load.hpp"
#include "checkpoint/shard_file.hpp"
#include "comm/internal.hpp"
#include "core/trace/trace.hpp"

namespace cohort::detail::checkpoint {
namespace {

Piece whole(std::string name, const Tensor& values) {
  return {std::move(name), values.shape(), 0, values.numel(), values};
}

/// Collects the entries' arrays, grouped by how they are stored.
class ArrayCollector final : public EntryWriter {
 public:
  ArrayCollector(const CollectiveSection& section, const CheckpointSetup& setup,
                 const SaveOptions& options)
      : heartbeat_(&section.heartbeat()), names_(setup.entries) {
    if (!options.allow_divergence) divergence_.emplace(section.group().size());
  }

  ArrayNames& array_names() override { return names_; }
  DivergenceCheck* divergence_check() override { return divergence_ ? &*divergence_ : nullptr; }

  void collect(const Entry& entry) {
    entry_ = &entry;
    keys_.clear();
    in_context(fmt::format("entry '{}'", entry.name), [&] { entry.state->save(*this); });
  }

  using StateWriter::put;

  void put(std::string_view key, const Tensor& values) override {
    check_array(key, values);
    if (entry_->scope == StateScope::per_rank) {
      own.push_back(whole(own_name(entry_->name, key), values));
    } else {
      replicated[shared_name(entry_->name, key)] = values;
    }
  }

  void put_slice(std::string_view key, const Shape& shape, std::int64_t first,
                 const Tensor& values) override {
    check_array(key, values);
    if (first < 0 || values.numel() > Layout(values.dtype(), shape).numel() - first) {
      fail("'{}' has shape {}, and so no {} elements from {} on", key, to_string(shape),
           values.numel(), first);
    }
    shared.push_back({shared_name(entry_->name, key), shape, first, values.numel(), values});
  }

  std::map<std::string, Tensor> replicated;
  /// This rank's pieces of the manifest's tensors, and the arrays that only its shard lists.
  std::vector<Piece> shared;
  std::vector<Piece> own;

 private:
  void check_array(std::string_view key, const Tensor& values) {
    if (!values.defined()) fail("'{}' is an undefined tensor", key);
    if (!keys_.emplace(key).second) fail("'{}' is put twice", key);
    if (divergence_ && values.requires_grad()) divergence_->require_finite(subject_of(key), values);
    (*heartbeat_)();
  }

  const Heartbeat* heartbeat_;
  ArrayNames names_;
  std::optional<DivergenceCheck> divergence_;
  const Entry* entry_ = nullptr;
  std::set<std::string> keys_;
};

/// Removes the arrays that differ between ranks from `state.replicated`. Rank 0's values go into
/// the manifest, and each rank with other values also writes its own, so that it resumes exactly.
void separate_differences(CollectiveSection& section, ArrayCollector& state) {
  const Group& group = section.group();
  std::string names = "the arrays of replicated entries; StateScope::per_rank lets them differ";
  for (const auto& [name, values] : state.replicated) names += fmt::format("\n'{}'", name);
  comm::check_together(channel_of(group), "Checkpointer::save", names);

  std::vector<std::uint64_t> hashes;
  section.run([&] {
    for (const auto& [name, values] : state.replicated) {
      hashes.push_back(hash_values(values, section.heartbeat()));
    }
  });
  std::vector<std::uint64_t> roots = hashes;
  broadcast(group, roots, 0);
  std::vector<int> first_differing(hashes.size());
  for (std::size_t i = 0; i < hashes.size(); ++i)
    first_differing[i] = hashes[i] != roots[i] ? group.rank() : group.size();
  all_reduce(group, first_differing, ReduceOp::min);
  if (std::ranges::count(first_differing, group.size()) == std::ssize(first_differing)) return;

  section.run([&] {
    const DivergenceCheck* const check = state.divergence_check();
    auto rank = first_differing.begin();
    for (const auto& [name, values] : state.replicated) {
      if (check != nullptr && *rank != group.size()) check->refuse_drift(name, values, *rank);
      ++rank;
    }
  });
  auto at = state.replicated.begin();
  for (std::size_t i = 0; i < hashes.size(); ++i) {
    const auto current = at++;
    if (first_differing[i] == group.size()) continue;
    const auto& [name, values] = *current;
    if (group.rank() == 0) state.shared.push_back(whole(name, values));
    if (hashes[i] != roots[i]) state.own.push_back(whole(own_name(name, ""), values));
    state.replicated.erase(current);
  }
}

/// Lays the replicated arrays end to end, and takes this rank's share. Small ones are not cut.
void take_share(const Group& group, ArrayCollector& state) {
  std::uint64_t total = 0;
  for (const auto& [name, values] : state.replicated)
    total += comm::round_up(values.layout().nbytes(), 64);
  const std::uint64_t share = share_of(total, group.size());
  const std::uint64_t low = share * group.rank();
  std::uint64_t start = 0;
  for (const auto& [name, values] : state.replicated) {
    const std::uint64_t bytes = values.layout().nbytes();
    const std::uint64_t begin = std::max(start, low);
    const std::uint64_t end = std::min(start + bytes, low + share);
    if (bytes <= min_share_bytes) {
      if (start >= low && start < low + share) state.shared.push_back(whole(name, values));
    } else if (begin < end) {
      const std::size_t width = size_of(values.dtype());
      const auto first = static_cast<std::int64_t>((begin - start) / width);
      const auto count = static_cast<std::int64_t>((end - begin) / width);
      state.shared.push_back({name, values.shape(), first, count, values, first});
    }
    start += comm::round_up(bytes, 64);
  }
}

/// The manifest as some consecutive ranks know it.
struct PartialManifest {
  Manifest manifest{};
  std::string conflict{};
};

PartialManifest partial_manifest_of(const CheckpointSetup& setup, const ArrayCollector& state,
                                    int rank, const ShardRecord& shard) {
  Manifest manifest{.shards = {shard}};
  for (const Entry& entry : setup.entries) {
    manifest.entries[entry.name] = {entry.scope == StateScope::per_rank, 1, rank};
  }
  for (const Piece& piece : state.shared) {
    StoredTensor& tensor = manifest.tensors[piece.name] = {piece.source.dtype(), piece.shape};
    if (piece.count > 0) tensor.runs.push_back({rank, 1, piece.first, piece.count});
  }
  return {std::move(manifest)};
}

void append(std::vector<PieceRun>& runs, const PieceRun& next) {
  if (!runs.empty()) {
    PieceRun& last = runs.back();
    if (next.rank == last.rank + last.ranks && next.each == last.each && next.first == last.end()) {
      last.ranks += next.ranks;
      return;
    }
  }
  runs.push_back(next);
}

/// `later` comes from the ranks that follow.
void merge(PartialManifest& partial, const PartialManifest& later) {
  Manifest& manifest = partial.manifest;
  if (partial.conflict.empty()) partial.conflict = later.conflict;
  const std::vector<ShardRecord>& shards = later.manifest.shards;
  manifest.shards.insert(manifest.shards.end(), shards.begin(), shards.end());
  for (const auto& [name, entry] : later.manifest.entries) {
    const auto [at, is_new] = manifest.entries.emplace(name, entry);
    if (!is_new) at->second.holders += entry.holders;
  }
  for (const auto& [name, tensor] : later.manifest.tensors) {
    const auto [at, is_new] = manifest.tensors.emplace(name, tensor);
    if (is_new) continue;
    StoredTensor& known = at->second;
    if (known.dtype != tensor.dtype || known.shape != tensor.shape) {
      partial.conflict = fmt::format("'{}' is {} on one rank and {} on another", name,
                                     to_string(known.layout()), to_string(tensor.layout()));
    }
    for (const PieceRun& run : tensor.runs) append(known.runs, run);
  }
}

/// Leaves the complete manifest on rank 0. Merging on the way keeps messages small, where a gather
/// would bring rank 0 every rank's pieces of every bucket.
void merge_along_tree(const Group& group, PartialManifest& partial) {
  for (std::int64_t step = 1; step < group.size(); step *= 2) {
    if ((group.rank() & step) != 0) {
      return send_object(group, partial, static_cast<int>(group.rank() - step), 0);
    }
    if (group.rank() + step < group.size()) {
      merge(partial, recv_object<PartialManifest>(group, static_cast<int>(group.rank() + step), 0));
    }
  }
}

void check_coverage(PartialManifest& partial) {
  if (!partial.conflict.empty()) fail("{}", partial.conflict);
  for (auto& [name, tensor] : partial.manifest.tensors) {
    if (const auto problem = tensor.arrange(partial.manifest.ranks())) {
      fail("'{}' {}; the slices of this group's ranks must cover it exactly once", name, *problem);
    }
  }
}

}  // namespace

CheckpointInfo save_entries(CollectiveSection& section, CheckpointSetup& setup,
                            std::string_view tag, const SaveOptions& options) {
  const trace::Span span(trace::SpanKind::checkpoint, "save checkpoint");
  const Group& group = section.group();
  ArrayCollector state(section, setup, options);
  section.run([&] {
    for (const Entry& entry : setup.entries) state.collect(entry);
  });
  if (group.size() > 1) separate_differences(section, state);
  take_share(group, state);

  Directory directory(setup.directory, section.heartbeat());
  const std::filesystem::path folder = directory.path() / tag;
  std::string id;
  bool pinned = false;
  try {
    section.run_on_root([&] { id = directory.begin(tag); });
    broadcast_object(group, id, 0);
    setup.own_saves.insert(sequence_in(id).value_or(0));
    PartialManifest partial;
    section.run([&] {
      directory.require_begun(tag, id);
      std::vector<Piece> pieces = state.own;
      pieces.insert(pieces.end(), state.shared.begin(), state.shared.end());
      const ShardRecord shard = write_shard(folder / shard_name(group.rank(), id),
                                            std::move(pieces), section.heartbeat());
      partial = partial_manifest_of(setup, state, group.rank(), shard);
    });
    merge_along_tree(group, partial);
    section.run_on_root([&] {
      check_coverage(partial);
      partial.manifest.id = id;
      partial.manifest.metadata = options.metadata;
      pinned = options.pin || is_pinned(folder);
      directory.commit(tag, partial.manifest, options.pin);
    });
  } catch (const TimeoutError&) {
    throw;  // Some rank may still be writing. The next save tidies up.
  } catch (...) {
    section.run_on_root([&] { directory.tidy(0, setup.own_saves); });
    throw;
  }
  section.run_on_root([&] { directory.tidy(setup.options.keep_last, setup.own_saves); });

  std::pair roots(pinned, options.metadata);
  broadcast_object(group, roots, 0);
  return {std::string(tag), folder,      sequence_in(id).value_or(0),
          group.size(),     roots.first, std::move(roots.second)};
}

}  // namespace cohort::detail::checkpoint
