#pragma once

#include <cohort/checkpoint/checkpointable.hpp>

#include "checkpoint/array_names.hpp"
#include "checkpoint/shard_file.hpp"
#include "tensor/value_checks.hpp"

namespace cohort::detail::checkpoint {

/// A manifest and its shards, which are opened as they are needed.
class StoredCheckpoint {
 public:
  StoredCheckpoint(std::filesystem::path folder, std::string_view manifest_text,
                   Heartbeat heartbeat);

  const std::filesystem::path& folder() const noexcept { return folder_; }
  const Manifest& manifest() const noexcept { return manifest_; }

  /// Throws `ArgumentError` if there is none. `remedy` ends the message.
  const StoredEntry& entry(std::string_view name, std::string_view remedy = "") const;

  /// Valid until the next call.
  ShardReader& shard(int rank);

  /// Fills `to` with whole elements of a tensor in the manifest, from the `first` on.
  void read(const std::string& name, std::int64_t first, std::span<std::byte> to);

  /// Checks that the shards have those elements, so that memory may be set aside for them.
  void locate(const std::string& name, std::int64_t first, std::int64_t count);

  /// Tensors of the manifest that have been read already.
  std::map<std::string, Tensor> fetched;

 private:
  template <class Visit>
  void visit_pieces(const std::string& name, std::int64_t first, std::int64_t count,
                    const Visit& visit);

  std::filesystem::path folder_;
  Manifest manifest_;
  Heartbeat heartbeat_;
  std::map<int, ShardReader> open_shards_;
};

/// Which saved rank's arrays an entry loads.
struct EntrySource {
  /// The shard whose own arrays come before those in the manifest.
  std::optional<int> rank{};
  bool same_ranks = false;
};

/// What the entries of one load will do if it commits.
struct StagedLoad {
  /// Throws if two of the copies would put different values into the same memory.
  void require_consistent() const;

  std::vector<std::function<void()>> changes;
  std::vector<tensor::PendingCopy> copies;
  std::vector<std::string> warnings;
};

/// One entry of a checkpoint.
class EntryReader final : public StateReader {
 public:
  /// `names` are those of the job that loads, if one does.
  EntryReader(StoredCheckpoint& stored, std::string_view entry, const EntrySource& source,
              ArrayNames* names = nullptr)
      : stored_(&stored), entry_(entry), source_(source), names_(names) {}

  using StateReader::get;

  std::vector<std::string> keys() override;
  std::optional<Layout> layout(std::string_view key) override;
  Tensor get(std::string_view key) override;
  Tensor get_slice(std::string_view key, std::int64_t first, std::int64_t count) override;
  bool on_same_ranks() const override { return source_.same_ranks; }
  void on_commit(std::function<void()> change) override;

  /// Has `target` read and check the entry, and adds the changes that it wants to `load`.
  void stage(Checkpointable& target, StagedLoad& load);

  StoredCheckpoint& stored() const noexcept { return *stored_; }
  ArrayNames* array_names() const noexcept { return names_; }

  /// Only during `stage`. The warning is the entry's name followed by `text`.
  void add_warning(std::string_view text);

 private:
  void note_restored(std::string_view key, const ConstView& target, const Tensor& values) override;
  std::optional<ShardReader::Place> own_place(std::string_view key);
  Layout saved_layout(std::string_view key);

  StoredCheckpoint* stored_;
  std::string entry_;
  EntrySource source_;
  ArrayNames* names_;
  StagedLoad* load_ = nullptr;
};

}  // namespace cohort::detail::checkpoint
