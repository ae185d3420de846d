#pragma once

#include <cassert>
#include <cstdint>
#include <limits>

namespace cohort::detail::data_parallel {

/// The least of the values that some ranks have given, after an all-reduce by maximum.
class Least {
 public:
  Least() = default;
  explicit Least(std::int64_t value) : negated_(-value) {}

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

/// Like `Least`, but gives the greatest value too.
class Extremes {
 public:
  Extremes() = default;
  explicit Extremes(std::int64_t value) : least_(value), least_negated_(-value) {}

  /// Gives no value for a negative one.
  static Extremes if_known(std::int64_t value) { return value < 0 ? Extremes() : Extremes(value); }

  bool empty() const noexcept { return least_.empty(); }
  std::int64_t least() const noexcept { return least_.value(); }
  std::int64_t greatest() const noexcept { return -least_negated_.value(); }
  bool differ() const noexcept { return !empty() && least() != greatest(); }

  /// The value that all have given, or else -1.
  std::int64_t common() const noexcept { return empty() || differ() ? -1 : least(); }

 private:
  Least least_;
  Least least_negated_;
};

/// What ranks say about their synchronised backward pass, so that a rank can tell whether it has
/// skipped that step. See `ForwardSummary` and `BatchCheck`.
struct PendingPass {
  Extremes model{};
  Extremes used_age{};
  Least lost{};
  Extremes sampler_step{};
  std::int64_t has_sample_count = 0;
  std::int64_t accumulates = 0;
  std::int64_t given_up = 0;  ///< Whether a rank has called `fail` for it.
};

/// What the ranks tell one another before each operation. One all-reduce by maximum combines it, so
/// a flag ends up set if any rank has set it. The comments name the class that uses each field.
struct Announcement {
  // `JoinCoordinator`
  Extremes operation{};
  Extremes model{};
  Least active_rank{};
  Least time_waiting{};  ///< In microseconds, with the rank in the low bits.
  std::int64_t joined = 0;
  std::int64_t probing = 0;
  std::int64_t probe_has_failed = 0;

  // `Replica`
  std::int64_t has_sample_count = 0;

  // `ReplicaDivergenceCheck`
  Extremes fingerprint{};
  Extremes gpu_sample{};

  // `BatchCheck`
  Extremes batch{};
  Extremes batch_sizes{};
  std::int64_t needs_equal_sizes = 0;

  // `SkipCheck`
  PendingPass under_way{};
  PendingPass beginning{};  ///< From the ranks that probe.
  Extremes unused_passes{};
  Least unused_age{};

  std::int64_t has_repeated_gradients = 0;  ///< `RepeatedGradients`
  Least discards{};                         ///< `Join`
  Least full_buckets{};                     ///< `GpuOrder`
};

}  // namespace cohort::detail::data_parallel
