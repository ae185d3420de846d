#include <cohort/checkpoint/reader.hpp>

#include "checkpoint/directory.hpp"
#include "checkpoint/function_entry.hpp"
#include "checkpoint/stored_checkpoint.hpp"

namespace cohort {
namespace {

using namespace detail::checkpoint;

constexpr const char* class_name = "CheckpointReader";

EntrySource source_of(const StoredCheckpoint& stored, std::string_view entry, int rank) {
  const bool per_rank = stored.entry(entry).per_rank;
  if (rank < 0 || rank >= stored.manifest().ranks()) {
    detail::fail("'{}' was saved by ranks 0 to {}, and not by {}", stored.folder().string(),
                 stored.manifest().ranks() - 1, rank);
  }
  // For a replicated entry, the manifest holds rank 0's values.
  return {per_rank || rank > 0 ? std::optional(rank) : std::nullopt};
}

}  // namespace

std::vector<CheckpointInfo> list_checkpoints(const std::filesystem::path& directory) {
  return in_context("list_checkpoints", [&] { return Directory(directory, [] {}).list(); });
}

CheckpointReader::CheckpointReader(const std::filesystem::path& path) {
  in_context(class_name, [&] {
    const std::filesystem::path folder = normalized(path);
    stored_ = std::make_shared<StoredCheckpoint>(folder, read_manifest_text(folder), [] {});
    info_ = info_of(folder, stored_->manifest(), is_pinned(folder));
  });
}

std::vector<std::string> CheckpointReader::entries() const {
  std::vector<std::string> names;
  for (const auto& [name, entry] : stored_->manifest().entries) names.push_back(name);
  return names;
}

NamedTensors CheckpointReader::tensors(std::string_view entry, int rank) const {
  NamedTensors all;
  visit(entry, rank, [&](StateReader& in) {
    for (const std::string& key : in.keys()) all.push_back({key, in.get(key)});
    const StoredEntry& stored = stored_->entry(entry);
    if (all.empty() && stored.holders < info_.ranks) {
      detail::fail("rank {} did not hold it; the first that did is {}", rank, stored.first_holder);
    }
  });
  return all;
}

Tensor CheckpointReader::array(std::string_view entry, int rank) const {
  Tensor values;
  visit(entry, rank, [&](StateReader& in) { values = in.get(""); });
  return values;
}

void CheckpointReader::load(std::string_view entry, Checkpointable& target, int rank) const {
  StagedLoad staged;
  in_context(class_name, [&] {
    EntryReader(*stored_, entry, source_of(*stored_, entry, rank)).stage(target, staged);
    staged.require_consistent();
  });
  for (const auto& change : staged.changes) change();
}

void CheckpointReader::visit(std::string_view entry, int rank,
                             const std::function<void(StateReader&)>& read) const {
  FunctionEntry visitor({}, read);
  load(entry, visitor, rank);
}

void CheckpointReader::verify() const {
  in_context(class_name, [&] {
    for (int rank = 0; rank < info_.ranks; ++rank) stored_->shard(rank).verify();
    for (const auto& [name, tensor] : stored_->manifest().tensors) {
      stored_->locate(name, 0, tensor.layout().numel());
    }
  });
}

}  // namespace cohort
