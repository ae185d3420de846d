#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "comm/base/bytes.hpp"
#include "comm/base/reduction.hpp"
#include "comm/base/transport.hpp"
#include "core/async/task.hpp"

namespace cohort::detail {

/// Stands for an array's shape in a ballot: see comm/engine/shapes.hpp.
using ShapeKey = std::uint32_t;

/// What one rank says at the start of a collective, and what all of them said together.
struct Ballot {
  // The low bits of a signature hold a `ShapeKey`, so that a ballot still fits one cache line.
  static constexpr std::uint64_t shape_bits = (1U << 24) - 1;

  // Where keys differ, the largest wins. Those between the first two of these are hashes.
  static constexpr ShapeKey any_shape = 0;
  static constexpr ShapeKey different_shapes = shape_bits - 1;
  /// Waives the comparison for all ranks.
  static constexpr ShapeKey shapes_waived = shape_bits;

  std::uint64_t signature = 0;  ///< A hash of everything that the ranks must agree on.
  std::uint64_t tally = 0;      ///< Summed over the ranks, wrapping.
  bool failed = false;          ///< A rank could not prepare its part.
  bool disputed = false;        ///< The signatures differ in more than shapes.

  void merge(const Ballot& other) noexcept {
    if (other.signature != signature) [[unlikely]] {
      disputed |= (other.signature ^ signature) > shape_bits;
      const ShapeKey low = std::min(shape(), other.shape());
      const ShapeKey high = std::max(shape(), other.shape());
      set_shape(low == any_shape || low == high ? high : std::max(high, different_shapes));
    }
    disputed |= other.disputed;
    failed |= other.failed;
    tally += other.tally;
  }

  ShapeKey shape() const noexcept { return static_cast<ShapeKey>(signature & shape_bits); }
  void set_shape(ShapeKey key) noexcept { signature = (signature & ~shape_bits) | key; }

  /// For a partial merger: a later rank may yet waive the shapes, so riders must be kept.
  bool may_pass() const noexcept { return !failed && !disputed; }
  bool passed() const noexcept { return may_pass() && shape() != different_shapes; }
};

/// A small payload that travels with a ballot, which makes a small collective a single round.
struct Rider {
  Cargo payload;
  /// If set, a ballot that passes leaves the reduction in `result`. If not, it makes each rank's
  /// payload available through `Backend::payload_of`.
  const Reduction* reduction = nullptr;
  std::byte* result = nullptr;  ///< Null on a rank that needs no result.
};

/// The most bytes that one rank may send along with its ballot.
struct RiderLimits {
  std::size_t reduced;    ///< When payloads are reduced.
  std::size_t from_one;   ///< When only one rank sends.
  std::size_t from_each;  ///< When every rank sends. At least 64.
};

/// The transport of host memory, which also holds the ballots.
class Backend : public Transport {
 public:
  virtual RiderLimits rider_limits() const noexcept = 0;

  /// Replaces `ballot` with the merger of all ranks' ballots. It works whatever the other ranks
  /// pass, and touches the caller's memory only from inside `poll`.
  virtual Task agree(Ballot& ballot, const Rider& rider) = 0;

  /// A payload of the last ballot, valid until the next call.
  virtual Bytes payload_of(int rank) = 0;

  /// Whether MPI or another rank holds memory of the running operation, which can then not be
  /// cancelled.
  virtual bool has_exposed_memory() const noexcept { return false; }
};

}  // namespace cohort::detail
