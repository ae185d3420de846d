#pragma once

#include <set>

#include <cohort/checkpoint/reader.hpp>

#include "checkpoint/context.hpp"
#include "checkpoint/manifest.hpp"
#include "io/file.hpp"

namespace cohort::detail::checkpoint {

/// Absolute, and with no slash at the end.
std::filesystem::path normalized(const std::filesystem::path& path);

bool is_pinned(const std::filesystem::path& folder);
CheckpointInfo info_of(const std::filesystem::path& folder, const Manifest& manifest, bool pinned);

/// The checkpoints in a directory, as one rank manages them.
///
/// A checkpoint changes only by the renaming or removal of its manifest. Before any file of a save
/// could be left without a manifest, a marker file records that the files with that id are garbage
/// unless the manifest names them. `sweep` deletes only such files, so it is safe after a crash at
/// any point.
class Directory {
 public:
  Directory(const std::filesystem::path& path, Heartbeat heartbeat);

  const std::filesystem::path& path() const noexcept { return path_; }

  std::vector<CheckpointInfo> list() const;

  /// The folder of a checkpoint. Throws `IoError` if there is no such tag.
  std::filesystem::path find(std::string_view tag) const;

  /// Locks the directory for this object's life, makes the tag's folder, and returns the new id.
  std::string begin(std::string_view tag);

  /// For the other ranks. Throws unless they see what `begin` did.
  void require_begun(std::string_view tag, std::string_view id) const;

  /// Makes the shards a checkpoint, which is on disk when this returns.
  void commit(std::string_view tag, const Manifest& manifest, bool pin);

  /// After `begin`: deletes orphaned files, and all but the last `keep` checkpoints unless that is
  /// 0. Warns of what cannot be deleted. `own` has the sequence numbers of the caller's saves.
  /// Other jobs' saves since the first of those get a warning, and are not counted or deleted.
  void tidy(int keep, const std::set<std::int64_t>& own);

  void set_pinned(std::string_view tag, bool pinned) const;
  void remove(std::string_view tag);

 private:
  std::filesystem::path marker(std::string_view tag, std::string_view id) const;
  std::optional<CheckpointInfo> examine(const std::string& tag) const;
  std::optional<CheckpointInfo> examine_once(const std::string& tag) const;
  std::int64_t last_sequence() const;
  void lock();
  void mark_shards(std::string_view tag) const;
  void discard(std::string_view tag) const;
  void sweep() const;
  void sweep(const std::string& tag, const std::string& id) const;

  std::filesystem::path path_;
  Heartbeat heartbeat_;
  std::optional<io::FileLock> lock_;
};

}  // namespace cohort::detail::checkpoint
