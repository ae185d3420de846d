#pragma once

#include <set>

#include <cohort/checkpoint/checkpointer.hpp>

#include "checkpoint/collective_section.hpp"

// The two collectives behind a `Checkpointer`. The caller has checked that the ranks' arguments
// match.

namespace cohort::detail::checkpoint {

class ArrayNames;
class DivergenceCheck;

struct Entry {
  std::string name;
  StateScope scope = StateScope::replicated;
  std::shared_ptr<Checkpointable> state;
  /// If set, it loads an old rank's entry on a rank that the saving job lacked.
  std::shared_ptr<Checkpointable> for_new_rank{};
};

/// Where a `Checkpointer` saves, and what.
struct CheckpointSetup {
  std::filesystem::path directory;
  CheckpointerOptions options;
  std::vector<Entry> entries{};
  std::set<std::int64_t> own_saves{};  ///< Sequence numbers of this checkpointer's saves.
};

/// The `StateWriter` of a save, with the extras that Cohort's built-in entries use.
class EntryWriter : public StateWriter {
 public:
  virtual ArrayNames& array_names() = 0;
  virtual DivergenceCheck* divergence_check() = 0;
};

CheckpointInfo save_entries(CollectiveSection& section, CheckpointSetup& setup,
                            std::string_view tag, const SaveOptions& options);

/// Without a tag, loads the latest checkpoint, or returns nothing if the directory has none.
std::optional<CheckpointInfo> load_entries(CollectiveSection& section, const CheckpointSetup& setup,
                                           std::optional<std::string_view> tag,
                                           const LoadOptions& options);

/// The fewest bytes that a rank reads or writes, since smaller shares cost more in file operations
/// than they save.
inline constexpr std::uint64_t min_share_bytes = 1 << 20;

/// How many of `bytes` each rank takes, so that no element of an aligned array is cut.
constexpr std::uint64_t share_of(std::uint64_t bytes, int ranks) noexcept {
  return std::max(min_share_bytes, (bytes / ranks + 64) / 64 * 64);
}

}  // namespace cohort::detail::checkpoint
