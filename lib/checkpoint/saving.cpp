#include <set>

#include <cohort/comm/comm.hpp>

#include "checkpoint/array_names.hpp"
#include "checkpoint/directory.hpp"
#include "checkpoint/divergence.hpp"
#include "checkpoint/job.hpp"
#include "checkpoint/shard_file.hpp"
#include "comm/internal.hpp"
#include "core/trace/trace.hpp"

namespace cohort::detail {
namespace {

Piece whole(std::string name, const Tensor& values) {
  return {std::move(name), values.shape(), 0, values.numel(), values};
}

/// Sorts what the entries put by how it is stored.
class Collector final : public JobWriter {
 public:
  Collector(const Teamwork& team, const Job& job, const SaveOptions& options)
      : tick_(&team.tick()), names_(job.entries) {
    if (!options.allow_divergence) divergence_.emplace(team.group().size());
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
    admit(key, values);
    if (entry_->scope == StateScope::per_rank) {
      own.push_back(whole(own_name(entry_->name, key), values));
    } else {
      replicated[shared_name(entry_->name, key)] = values;
    }
  }

  void put_slice(std::string_view key, const Shape& shape, std::int64_t first,
                 const Tensor& values) override {
    admit(key, values);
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
  void admit(std::string_view key, const Tensor& values) {
    if (!values.defined()) fail("'{}' is an undefined tensor", key);
    if (!keys_.emplace(key).second) fail("'{}' is put twice", key);
    if (divergence_ && values.requires_grad()) divergence_->require_finite(subject_of(key), values);
    (*tick_)();
  }

  const Tick* tick_;
  ArrayNames names_;
  std::optional<DivergenceCheck> divergence_;
  const Entry* entry_ = nullptr;
  std::set<std::string> keys_;
};

/// Takes the replicated arrays that are not the same everywhere out of that list. Rank 0 writes its
/// own for all, and each rank that has another writes that too, so that it can resume exactly.
void separate_differences(Teamwork& team, Collector& state) {
  const Group& group = team.group();
  std::string names = "the arrays of replicated entries; StateScope::per_rank lets them differ";
  for (const auto& [name, values] : state.replicated) names += fmt::format("\n'{}'", name);
  check_together(group.channel(), "Checkpointer::save", names);

  std::vector<std::uint64_t> hashes;
  team.run([&] {
    for (const auto& [name, values] : state.replicated) {
      hashes.push_back(hash_values(values, team.tick()));
    }
  });
  std::vector<std::uint64_t> roots = hashes;
  broadcast(group, roots, 0);
  std::vector<int> first_unlike(hashes.size());
  for (std::size_t i = 0; i < hashes.size(); ++i)
    first_unlike[i] = hashes[i] != roots[i] ? group.rank() : group.size();
  all_reduce(group, first_unlike, ReduceOp::min);
  if (std::ranges::count(first_unlike, group.size()) == std::ssize(first_unlike)) return;

  team.run([&] {
    const DivergenceCheck* const check = state.divergence_check();
    auto rank = first_unlike.begin();
    for (const auto& [name, values] : state.replicated) {
      if (check != nullptr && *rank != group.size()) check->refuse_drift(name, values, *rank);
      ++rank;
    }
  });
  auto at = state.replicated.begin();
  for (std::size_t i = 0; i < hashes.size(); ++i) {
    const auto current = at++;
    if (first_unlike[i] == group.size()) continue;
    const auto& [name, values] = *current;
    if (group.rank() == 0) state.shared.push_back(whole(name, values));
    if (hashes[i] != roots[i]) state.own.push_back(whole(own_name(name, ""), values));
    state.replicated.erase(current);
  }
}

/// Lays the replicated arrays end to end, and takes this rank's share. Small ones are not cut.
void take_share(const Group& group, Collector& state) {
  std::uint64_t total = 0;
  for (const auto& [name, values] : state.replicated)
    total += round_up(values.layout().nbytes(), 64);
  const std::uint64_t share = share_of(total, group.size());
  const std::uint64_t low = share * group.rank();
  std::uint64_t start = 0;
  for (const auto& [name, values] : state.replicated) {
    const std::uint64_t bytes = values.layout().nbytes();
    const std::uint64_t begin = std::max(start, low);
    const std::uint64_t end = std::min(start + bytes, low + share);
    if (bytes <= least_share) {
      if (start >= low && start < low + share) state.shared.push_back(whole(name, values));
    } else if (begin < end) {
      const std::size_t width = size_of(values.dtype());
      const auto first = static_cast<std::int64_t>((begin - start) / width);
      const auto count = static_cast<std::int64_t>((end - begin) / width);
      state.shared.push_back({name, values.shape(), first, count, values, first});
    }
    start += round_up(bytes, 64);
  }
}

/// The manifest as some consecutive ranks know it.
struct Report {
  Manifest manifest{};
  std::string conflict{};
};

Report report_of(const Job& job, const Collector& state, int rank, const ShardRecord& shard) {
  Manifest manifest{.shards = {shard}};
  for (const Entry& entry : job.entries) {
    manifest.entries[entry.name] = {entry.scope == StateScope::per_rank, 1, rank};
  }
  for (const Piece& piece : state.shared) {
    StoredTensor& tensor = manifest.tensors[piece.name] = {piece.source.dtype(), piece.shape};
    if (piece.count > 0) tensor.runs.push_back({rank, 1, piece.first, piece.count});
  }
  return {std::move(manifest)};
}

void append(std::vector<Run>& runs, const Run& next) {
  if (!runs.empty()) {
    Run& last = runs.back();
    if (next.rank == last.rank + last.ranks && next.each == last.each && next.first == last.end()) {
      last.ranks += next.ranks;
      return;
    }
  }
  runs.push_back(next);
}

/// `later` comes from the ranks that follow.
void merge(Report& report, const Report& later) {
  Manifest& manifest = report.manifest;
  if (report.conflict.empty()) report.conflict = later.conflict;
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
      report.conflict = fmt::format("'{}' is {} on one rank and {} on another", name,
                                    to_string(known.layout()), to_string(tensor.layout()));
    }
    for (const Run& run : tensor.runs) append(known.runs, run);
  }
}

/// Leaves the whole on rank 0. A gather would bring it every rank's pieces of every bucket.
void merge_along_tree(const Group& group, Report& report) {
  for (std::int64_t step = 1; step < group.size(); step *= 2) {
    if ((group.rank() & step) != 0) {
      return send_object(group, report, static_cast<int>(group.rank() - step), 0);
    }
    if (group.rank() + step < group.size()) {
      merge(report, recv_object<Report>(group, static_cast<int>(group.rank() + step), 0));
    }
  }
}

void check_whole(Report& report) {
  if (!report.conflict.empty()) fail("{}", report.conflict);
  for (auto& [name, tensor] : report.manifest.tensors) {
    if (const auto problem = tensor.arrange(report.manifest.ranks())) {
      fail("'{}' {}; the slices of this group's ranks must cover it exactly once", name, *problem);
    }
  }
}

}  // namespace

CheckpointInfo save_job(Teamwork& team, Job& job, std::string_view tag,
                        const SaveOptions& options) {
  const trace::Span span(trace::Kind::checkpoint, "save checkpoint");
  const Group& group = team.group();
  Collector state(team, job, options);
  team.run([&] {
    for (const Entry& entry : job.entries) state.collect(entry);
  });
  if (group.size() > 1) separate_differences(team, state);
  take_share(group, state);

  Directory directory(job.directory, team.tick());
  const std::filesystem::path folder = directory.path() / tag;
  std::string id;
  bool pinned = false;
  try {
    team.run_on_root([&] { id = directory.begin(tag); });
    broadcast_object(group, id, 0);
    job.own_saves.insert(sequence_in(id).value_or(0));
    Report report;
    team.run([&] {
      directory.require_begun(tag, id);
      std::vector<Piece> pieces = state.own;
      pieces.insert(pieces.end(), state.shared.begin(), state.shared.end());
      const ShardRecord shard =
          write_shard(folder / shard_name(group.rank(), id), std::move(pieces), team.tick());
      report = report_of(job, state, group.rank(), shard);
    });
    merge_along_tree(group, report);
    team.run_on_root([&] {
      check_whole(report);
      report.manifest.id = id;
      report.manifest.metadata = options.metadata;
      pinned = options.pin || is_pinned(folder);
      directory.commit(tag, report.manifest, options.pin);
    });
  } catch (const TimeoutError&) {
    throw;  // Some rank may still be writing. The next save tidies up.
  } catch (...) {
    team.run_on_root([&] { directory.tidy(0, job.own_saves); });
    throw;
  }
  team.run_on_root([&] { directory.tidy(job.options.keep_last, job.own_saves); });

  std::pair roots(pinned, options.metadata);
  broadcast_object(group, roots, 0);
  return {std::string(tag), folder,      sequence_in(id).value_or(0),
          group.size(),     roots.first, std::move(roots.second)};
}

}  // namespace cohort::detail
