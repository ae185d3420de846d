#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <cohort/core/view.hpp>

// The names in a checkpoint, and its manifest. docs/checkpoints.md describes the format.

namespace cohort::detail::checkpoint {

inline constexpr const char* manifest_name = "manifest.json";
inline constexpr const char* format_name = "cohort-checkpoint";

/// Whether this can be a tag, or an entry's name.
bool is_plain_name(std::string_view name) noexcept;
void require_plain_name(std::string_view what, std::string_view name);

/// An id tells one save's files from another's, and starts with its sequence number.
std::string make_id(std::int64_t sequence);
std::optional<std::int64_t> sequence_in(std::string_view id) noexcept;

std::string shard_name(int rank, std::string_view id);
std::optional<std::string> id_of_shard(std::string_view file_name);

/// The name of an entry's array that is stored once, and of a rank's own.
std::string shared_name(std::string_view entry, std::string_view key);
std::string own_name(std::string_view entry, std::string_view key);

/// The key in a name, if it belongs to the entry whose name for the empty key is `stem`.
std::optional<std::string_view> key_in(std::string_view name, std::string_view stem) noexcept;

/// Consecutive ranks that hold consecutive pieces of one size. An even split over any number of
/// ranks takes at most three, which keeps a manifest from growing as ranks times tensors.
struct PieceRun {
  int rank = 0;
  int ranks = 1;
  std::int64_t first = 0;
  std::int64_t each = 0;

  std::int64_t end() const noexcept { return first + ranks * each; }
};

struct StoredTensor {
  DType dtype = DType::float32;
  Shape shape{};
  std::vector<PieceRun> runs{};

  Layout layout() const { return {dtype, shape}; }

  /// Sorts the runs, and says what is wrong unless they cover the tensor exactly once.
  std::optional<std::string> arrange(int ranks);
};

struct StoredEntry {
  bool per_rank = false;
  int holders = 1;
  int first_holder = 0;
};

struct ShardRecord {
  std::uint64_t bytes = 0;
  std::uint64_t hash = 0;
  std::uint64_t table_hash = 0;
};

struct Manifest {
  static constexpr int version = 1;
  static constexpr std::uint64_t max_bytes = 100'000'000;

  std::string id{};
  std::map<std::string, std::string> metadata{};
  std::map<std::string, StoredEntry> entries{};
  std::map<std::string, StoredTensor> tensors{};
  std::vector<ShardRecord> shards{};

  int ranks() const noexcept { return static_cast<int>(shards.size()); }
};

std::string format_manifest(const Manifest& manifest);

/// The sequence number of the save in `folder`, if the first lines of an undamaged manifest give
/// it.
std::optional<std::int64_t> peek_sequence(const std::filesystem::path& folder);

// These throw `IoError`, naming the manifest in `folder`.
std::string read_manifest_text(const std::filesystem::path& folder);
Manifest parse_manifest(const std::filesystem::path& folder, std::string_view text);

}  // namespace cohort::detail::checkpoint
