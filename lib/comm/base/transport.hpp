#pragma once

#include <cstddef>
#include <span>

#include "comm/base/bytes.hpp"
#include "comm/base/reduction.hpp"
#include "core/async/task.hpp"

namespace cohort::detail::comm {

/// Moves a group's bytes, on the host or on GPUs. Every call is collective, and one runs at a time.
/// All take it for granted that a check has passed, so arguments are valid and match across ranks.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Multiplies this rank's elements by `weight`. Only a floating-point sum may have a weight other
  /// than 1, and on a GPU only a sum of 16-bit floats over several ranks.
  virtual Task all_reduce(Bytes data, Reduction reduction, double weight) = 0;

  virtual Task broadcast(IoVec data, int root, std::size_t bucket_bytes) = 0;

  /// Only the root's `data` changes.
  virtual Task reduce(Bytes data, Reduction reduction, int root) = 0;

  /// Rank r gets the reduction of `blocks[r]`, which lie one after another, in `output`. That may
  /// be its own block.
  virtual Task reduce_scatter(std::span<const Bytes> blocks, std::byte* output,
                              Reduction reduction) = 0;

  // These take a message for each rank. A rank's message to itself is left out, but `own` is
  // copied meanwhile.

  /// `blocks[r]` goes from rank r to all the others.
  virtual Task all_gather(std::span<const IoVec> blocks, const LocalCopy& own = no_copy) = 0;

  /// `blocks[r]` goes from rank r to the root, or the other way. Other ranks fill only their entry.
  virtual Task gather(std::span<const IoVec> blocks, int root, const LocalCopy& own = no_copy) = 0;
  virtual Task scatter(std::span<const IoVec> blocks, int root, const LocalCopy& own = no_copy) = 0;

  virtual Task all_to_all(std::span<const IoVec> outgoing, std::span<const IoVec> incoming,
                          const LocalCopy& own = no_copy) = 0;
};

}  // namespace cohort::detail::comm
