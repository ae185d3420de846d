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

  // These two go by what is known here, and may ask other ranks once the caller has `waited` long.

  /// Ranks that will never reach the current collective.
  virtual std::vector<int> departed(std::chrono::nanoseconds waited) = 0;

  /// Whether `rank` has finished with the group. A negative one stands for all the other ranks, if
  /// there are any.
  virtual bool has_left(int rank, std::chrono::nanoseconds waited) = 0;

  virtual Task probe(LivenessProbe& result) = 0;

  virtual void announce(const AbortReason& reason) = 0;

  /// Lets ranks that wait for this one know that it is gone for good. Between hosts they ask, and
  /// get their answer from `listen`.
  virtual void depart() = 0;
};

}  // namespace cohort::detail::comm
