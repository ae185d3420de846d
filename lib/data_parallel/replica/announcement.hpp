#pragma once

#include <cassert>
#include <cstdint>
#include <limits>

namespace cohort::detail::data_parallel {

/// The least of the values that some ranks have given, after an all-reduce by maximum.
class Minimum {
 public:
  Minimum() = default;
  explicit Minimum(std::int64_t value) : negated_(-value) {}

  bool empty() const noexcept { return negated_ == absent; }
  std::int64_t value_or(std::int64_t other) const noexcept { return empty() ? other : -negated_; }
  std::int64_t value() const noexcept {
    assert(!empty());
    return -negated_;
  }

 private:
  static constexpr std::int64_t absent = std::numeric_limits<std::int64_t>::min();

  std::int64_t negated_ = absent;
};

/// Like `Minimum`, but gives the greatest value too.
class MinMax {
 public:
  MinMax() = default;
  explicit MinMax(std::int64_t value) : least_(value), least_negated_(-value) {}

  /// Gives no value for a negative one.
  static MinMax if_known(std::int64_t value) { return value < 0 ? MinMax() : MinMax(value); }

  bool empty() const noexcept { return least_.empty(); }
  std::int64_t least() const noexcept { return least_.value(); }
  std::int64_t greatest() const noexcept { return -least_negated_.value(); }
  bool differ() const noexcept { return !empty() && least() != greatest(); }

  /// The value that all have given, or else -1.
  std::int64_t common() const noexcept { return empty() || differ() ? -1 : least(); }

 private:
  Minimum least_;
  Minimum least_negated_;
};

/// What ranks say about their synchronised backward pass, so that a rank can tell whether it has
/// skipped that step.
struct PendingPass {
  MinMax model{};     ///< The replica's serial number.
  MinMax used_age{};  ///< As in `ForwardSummary`, as is the next.
  Minimum lost{};
  MinMax sampler_step{};  ///< `BatchCheck::sampler_step`
  std::int64_t has_sample_count = 0;
  std::int64_t accumulates = 0;
  std::int64_t given_up = 0;  ///< Whether a rank has called `fail` for it.
};

/// What the ranks tell one another before each operation. One all-reduce by maximum combines it, so
/// a flag ends up set if any rank has set it. The comments name the class that uses each field.
struct Announcement {
  // `JoinCoordinator`
  MinMax operation{};
  MinMax model{};
  Minimum active_rank{};
  Minimum time_waiting{};  ///< In microseconds, with the rank in the low bits.
  std::int64_t joined = 0;
  std::int64_t probing = 0;
  std::int64_t probe_has_failed = 0;

  // `Replica`
  std::int64_t has_sample_count = 0;

  // `ReplicaDivergenceCheck`
  MinMax fingerprint{};
  MinMax gpu_snapshot{};

  // `BatchCheck`
  MinMax batch{};
  MinMax batch_sizes{};
  std::int64_t needs_equal_sizes = 0;

  // `SkipCheck`
  PendingPass running_pass{};
  PendingPass starting_pass{};  ///< From the ranks that probe.
  MinMax unused_passes{};
  Minimum unused_age{};

  std::int64_t has_repeated_gradients = 0;  ///< `RepeatedGradients`
  Minimum discards{};                       ///< `Join`
  Minimum full_buckets{};                   ///< `GpuOrder`
};

}  // namespace cohort::detail::data_parallel
