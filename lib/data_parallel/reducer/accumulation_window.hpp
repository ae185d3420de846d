#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "core/error/report.hpp"

namespace cohort::detail::data_parallel {

/// A rank's weight in a reduction.
struct Weight {
  std::int64_t samples = 1;
  bool counted = false;  ///< Whether `samples` is a real count.
  bool present = true;   ///< False on a rank that has joined.

  /// The samples in the high bits and a 1 in the low bits, so that one sum over ranks gives the
  /// totals of samples and of present ranks.
  std::uint64_t packed() const noexcept {
    return present ? (static_cast<std::uint64_t>(samples) << rank_bits) + 1 : 0;
  }

  /// This rank's share of the mean, given the sum of `packed` over ranks. If no rank has samples,
  /// the present ranks weigh the same, so gradients from before are kept.
  double share_of(std::uint64_t total) const noexcept {
    if (!present) return 0;
    const std::uint64_t all_samples = total >> rank_bits;
    return all_samples == 0 ? 1 / static_cast<double>(total)
                            : static_cast<double>(samples) / static_cast<double>(all_samples);
  }

  static constexpr int rank_bits = 22;
  static constexpr std::int64_t most_samples = std::int64_t{1} << 36;
  static constexpr std::int64_t most_in_all = (std::int64_t{1} << (64 - rank_bits)) - 1;
};

/// The backward passes between two reductions, and their weights.
///
/// With sample counts, a rank's gradient is kept as the mean over its samples so far, so the ranks'
/// weights always sum to one. A gradient G from before the window must keep its full weight, so
/// each pass makes `total = kept * total + added * (gradient + G)`.
class AccumulationWindow {
 public:
  static void check_count(std::optional<std::int64_t> count) {
    if (count && (*count < 0 || *count > Weight::most_samples)) {
      fail("the sample count is {}, but must be from 0 to {}", *count, Weight::most_samples);
    }
  }

  /// Begins a pass with no gradients, as on a rank that has joined. Passes that have accumulated in
  /// an open window still count.
  void begin_idle_pass(bool counted) {
    if (!open_) samples_ = counted ? std::optional<std::int64_t>(0) : std::nullopt;
    present_ = std::exchange(open_, true);
    empty_pass_ = true;
    blends_ = false;
  }

  void begin_pass(std::optional<std::int64_t> count, int ranks) {
    check_count(count);
    if (open_ && count.has_value() != samples_.has_value()) {
      fail<StateError>("passes that accumulate must all have a sample count, or none may");
    }
    const std::int64_t before = open_ ? samples_.value_or(0) : 0;
    if (const std::int64_t most = Weight::most_in_all / ranks; before + count.value_or(0) > most) {
      fail(
          "the sample counts of this reduction add up to {} here, but with {} ranks a rank may "
          "have at most {}; count in larger units",
          before + *count, ranks, most);
    }
    open_ = present_ = true;
    empty_pass_ = count == 0;
    blends_ = before > 0 && !empty_pass_;
    samples_ = count ? std::optional(before + *count) : std::nullopt;
    added_ = blends_ ? static_cast<double>(*count) / static_cast<double>(*samples_) : 1;
    kept_ = blends_ ? static_cast<double>(before) / static_cast<double>(*samples_) : 1;
  }

  void close() noexcept { open_ = false; }
  bool is_open() const noexcept { return open_; }

  /// This rank's weight in the reduction.
  Weight weight() const noexcept { return {samples_.value_or(1), samples_.has_value(), present_}; }

  /// Whether this pass has no samples. Its gradients, which may be NaN, are ignored.
  bool empty_pass() const noexcept { return empty_pass_; }

  /// True if this pass is mixed in by `kept` and `added`, and false if it is simply added.
  bool blends() const noexcept { return blends_; }
  double kept() const noexcept { return kept_; }
  double added() const noexcept { return added_; }

 private:
  std::optional<std::int64_t> samples_;
  double kept_ = 1;
  double added_ = 1;
  bool open_ = false;
  bool present_ = true;
  bool empty_pass_ = false;
  bool blends_ = false;
};

}  // namespace cohort::detail::data_parallel
