#pragma once

#include <bit>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/async/task.hpp"

namespace cohort::detail::comm {

/// Why a group broke, as told to every rank.
struct AbortReason {
  std::string message;
  std::vector<int> missing;
};

/// Asks which ranks have not reached the current collective.
struct LivenessProbe {
  bool final = false;  ///< Whether the deadline has passed, or this is for a warning.
  std::vector<int> missing;
  /// False if another rank is asking the same question, and will report the answer.
  bool reports = false;
};

/// How long a rank waits before it sends to all others. Low ranks go first, and those that hear
/// from them send nothing, or P ranks would each send P messages.
inline std::chrono::milliseconds announcement_delay(int rank) noexcept {
  return std::chrono::milliseconds(20) * std::bit_width(static_cast<unsigned>(rank));
}

/// Knows which ranks have reached the current operation, and tells all ranks when a group breaks.
/// It works beside a stalled backend, and needs nothing from the missing ranks.
class FailureDetector {
 public:
  virtual ~FailureDetector() = default;

  /// Notes that this rank starts an operation. Returns a reason if the group has broken.
  virtual std::optional<AbortReason> arrive(bool collective) = 0;

  /// Answers other ranks, and returns a reason if one of them has announced it.
  virtual std::optional<AbortReason> listen() = 0;

  /// Ranks that will never reach the current operation, as far as is known here.
  virtual std::vector<int> departed() = 0;

  /// Whether a rank is known to have finished with the group.
  virtual bool has_left(int rank) const = 0;

  /// Asks to be told when `rank` departs, for a detector whose `has_left` does not know of every
  /// rank. May send that rank one message.
  virtual void subscribe(int /*rank*/) {}

  virtual Task probe(LivenessProbe& result) = 0;

  virtual void announce(const AbortReason& reason) = 0;

  /// Lets ranks that wait for this one know that it is gone for good. `lingering` means that the
  /// others are behind and that this rank will keep polling MPI. Only then may the detector send
  /// messages.
  virtual void depart(bool lingering) = 0;
};

}  // namespace cohort::detail::comm
