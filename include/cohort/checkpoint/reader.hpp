#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <cohort/checkpoint/checkpointable.hpp>

// Checkpoints as files. Nothing here is collective, or needs MPI to be running.

namespace cohort {

namespace detail::checkpoint {
class StoredCheckpoint;
}  // namespace detail::checkpoint

struct CheckpointInfo {
  std::string tag{};
  /// The checkpoint's own folder, which is named after the tag.
  std::filesystem::path path{};
  /// Higher for a later save in the same directory. No clock decides it.
  std::int64_t sequence = 0;
  /// How many ranks saved it.
  int ranks = 0;
  bool pinned = false;
  std::map<std::string, std::string> metadata{};
  /// Empty unless its manifest cannot be read. Then `ranks` and `metadata` are unknown.
  std::string problem{};
};

/// The checkpoints in a directory, oldest first, or none if it does not exist.
std::vector<CheckpointInfo> list_checkpoints(const std::filesystem::path& directory);

/// Reads parts of one checkpoint, verifying the checksums of all that it reads. A damaged file
/// throws `IoError`, and asking for what was not saved `ArgumentError`. One thread at a time.
class CheckpointReader {
 public:
  /// Reads the manifest in a checkpoint's own folder.
  explicit CheckpointReader(const std::filesystem::path& path);

  const CheckpointInfo& info() const noexcept { return info_; }

  /// The entries' names, sorted.
  std::vector<std::string> entries() const;

  // `rank` is a rank of the job that saved. A replicated entry needs none.

  /// An entry's arrays by their keys, in host memory. A model's suit `Module::load_state_dict`.
  NamedTensors tensors(std::string_view entry, int rank = 0) const;

  /// What `add_array` saved.
  Tensor array(std::string_view entry, int rank = 0) const;

  /// What `add_object` saved. Throws `DecodeError` if that was of another type.
  template <class T>
  T object(std::string_view entry, int rank = 0) const {
    std::optional<T> value;
    visit(entry, rank, [&](StateReader& in) { value.emplace(in.get_object<T>("")); });
    return std::move(*value);
  }

  /// Loads an entry into `target` on this rank alone.
  void load(std::string_view entry, Checkpointable& target, int rank = 0) const;

  /// Reads every byte of every file, and throws `IoError` at the first that is damaged.
  void verify() const;

 private:
  void visit(std::string_view entry, int rank, const std::function<void(StateReader&)>& read) const;

  std::shared_ptr<detail::checkpoint::StoredCheckpoint> stored_;
  CheckpointInfo info_;
};

}  // namespace cohort
