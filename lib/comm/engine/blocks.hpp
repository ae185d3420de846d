#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <cohort/comm/counts.hpp>

#include "comm/engine/staging.hpp"

namespace cohort::detail::comm {

/// The counts of a collective: none for its form with equal blocks.
using MaybeCounts = std::optional<Counts>;

inline BlockShapes block_shapes(const Channel& channel, const MaybeCounts& counts) noexcept {
  return {channel.size(), counts ? BlockShapes::Sizes::counted : BlockShapes::Sizes::equal};
}

/// An array cut into one block for each rank.
class Blocks {
 public:
  /// Checks that the blocks fill the array exactly. Without `counts`, each has `each` elements.
  /// `role` names the array in errors.
  void cut(Name name, const char* role, const Layout& array, Bytes bytes, int ranks,
           const MaybeCounts& counts, std::int64_t each);

  /// For a rank that knows only its own block.
  void set_only(int rank, int ranks, Bytes block);

  Bytes operator[](int rank) const noexcept { return blocks_[rank]; }
  Bytes& operator[](int rank) noexcept { return blocks_[rank]; }
  std::span<const Bytes> all() const noexcept { return blocks_; }
  std::size_t largest() const noexcept;

  /// Each block as a message of one piece.
  std::span<const IoVec> messages();

 private:
  std::vector<Bytes> blocks_;
  std::vector<IoVec> messages_;
};

/// An input and an output of one dtype, as bytes that do not overlap by accident.
struct Operands {
  void open(Name name, const Argument<ConstView>& input, const Argument<View>& output);

  /// Opens both, and cuts the larger into blocks, of which this rank's is as large as the smaller.
  void open_for_gather(Name name, const Argument<ConstView>& input, const Argument<View>& output,
                       const MaybeCounts& counts, const Channel& channel, Blocks& blocks);
  void open_for_scatter(Name name, const Argument<ConstView>& input, const Argument<View>& output,
                        const MaybeCounts& counts, const Channel& channel, Blocks& blocks);

  /// Moves the input to a copy if the output overlaps it, unless the smaller of the two lies
  /// exactly `offset` bytes into the larger: that is the collective's in-place form. Returns
  /// whether it moved.
  bool separate(std::optional<std::size_t> offset);

  Staging in;
  Staging out;
};

std::uint64_t hash_counts(const MaybeCounts& counts) noexcept;

/// The counts, a line each, for a check's description. Empty if there are none.
std::string describe_counts(const MaybeCounts& counts);

/// Checks that every sender and receiver agree on a size, at the price of one word: senders add a
/// hash of (sender, receiver, size) to the check's sum over ranks, receivers subtract it, and it
/// must end at zero. The size is hashed first: mixed only once, two errors could cancel.
class PairwiseSizeCheck {
 public:
  explicit PairwiseSizeCheck(CollectiveCheck& check, const Channel& channel) noexcept
      : check_(check), rank_(channel.rank()) {}

  void sends(int peer, std::size_t bytes) { note(sent_, peer, bytes, hash_of(bytes, rank_, peer)); }
  void expects(int peer, std::size_t bytes) {
    note(expected_, peer, bytes, -hash_of(bytes, peer, rank_));
  }

  bool passed() const noexcept { return check_.record.rank_sum == 0; }

  /// Throws `MismatchError` on all ranks, naming a pair that disagrees.
  Task throw_mismatch(Channel& channel, Name name, DType dtype);

 private:
  using Sizes = std::vector<std::pair<int, std::uint64_t>>;

  void note(Sizes& sizes, int peer, std::size_t bytes, std::uint64_t term) {
    sizes.emplace_back(peer, bytes);
    check_.record.rank_sum += term;
  }

  CollectiveCheck& check_;
  int rank_;
  Sizes sent_;
  Sizes expected_;
};

/// What `sender` addressed to this rank, in a check's payload of equal blocks that leaves out the
/// sender's own.
inline Bytes block_from(const Channel& channel, int sender, std::size_t bytes) {
  const int place = channel.rank() - (channel.rank() > sender ? 1 : 0);
  return channel.backend().payload_of(sender).subspan(place * bytes, bytes);
}

}  // namespace cohort::detail::comm
