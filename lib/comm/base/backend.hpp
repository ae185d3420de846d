#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "comm/base/bytes.hpp"
#include "comm/base/reduction.hpp"
#include "comm/base/transport.hpp"
#include "core/async/task.hpp"

namespace cohort::detail::comm {

/// Stands for an array's shape in a `CheckRecord`: see comm/engine/shapes.hpp.
using ShapeKey = std::uint32_t;

/// One rank's part of the check that opens a collective, or the merger of several ranks' parts.
struct CheckRecord {
  // The low bits of a signature hold a `ShapeKey`, so that a record still fits one cache line.
  static constexpr std::uint64_t shape_bits = (1U << 24) - 1;

  // Special keys. Those between `any_shape` and `different_shapes` are hashes of shapes. A merge
  // keeps the larger key, except that two different hashes give `different_shapes`.
  static constexpr ShapeKey any_shape = 0;
  static constexpr ShapeKey different_shapes = shape_bits - 1;
  /// Waives the comparison for all ranks.
  static constexpr ShapeKey shapes_waived = shape_bits;

  std::uint64_t signature = 0;  ///< A hash of everything that the ranks must agree on.
  std::uint64_t rank_sum = 0;   ///< Summed over the ranks, wrapping.
  bool failed = false;          ///< A rank could not prepare its part.
  bool mismatched = false;      ///< The signatures differ in more than shapes.

  void merge(const CheckRecord& other) noexcept {
    if (other.signature != signature) [[unlikely]] {
      mismatched |= (other.signature ^ signature) > shape_bits;
      const ShapeKey low = std::min(shape(), other.shape());
      const ShapeKey high = std::max(shape(), other.shape());
      set_shape(low == any_shape || low == high ? high : std::max(high, different_shapes));
    }
    mismatched |= other.mismatched;
    failed |= other.failed;
    rank_sum += other.rank_sum;
  }

  ShapeKey shape() const noexcept { return static_cast<ShapeKey>(signature & shape_bits); }
  void set_shape(ShapeKey key) noexcept { signature = (signature & ~shape_bits) | key; }

  /// For a merger of only some ranks' records: a later rank may yet waive the shapes, so inline
  /// payloads must be kept.
  bool may_pass() const noexcept { return !failed && !mismatched; }
  bool passed() const noexcept { return may_pass() && shape() != different_shapes; }
};

/// A small payload that travels with a check, which makes a small collective a single round.
struct InlinePayload {
  TwoPartSpan payload;
  /// If set, a check that passes leaves the reduction in `result`. If not, it makes each rank's
  /// payload available through `Backend::payload_of`.
  const Reduction* reduction = nullptr;
  std::byte* result = nullptr;  ///< Null on a rank that needs no result.
};

/// The most bytes that one rank may send along with its check.
struct InlineLimits {
  std::size_t reduced;    ///< When payloads are reduced.
  std::size_t from_one;   ///< When only one rank sends.
  std::size_t from_each;  ///< When every rank sends. At least 64.
};

/// The transport of host memory, which also runs the checks.
class Backend : public Transport {
 public:
  virtual InlineLimits inline_limits() const noexcept = 0;

  /// Replaces `record` with the merger of all ranks' records. It works whatever the other
  /// ranks pass, and touches the caller's memory only from inside `poll`.
  virtual Task exchange_records(CheckRecord& record, const InlinePayload& inline_payload) = 0;

  /// A payload of the last check, valid until the next call.
  virtual Bytes payload_of(int rank) = 0;

  /// Whether MPI or another rank holds memory of the running operation, which can then not be
  /// cancelled.
  virtual bool has_exposed_memory() const noexcept { return false; }
};

}  // namespace cohort::detail::comm
