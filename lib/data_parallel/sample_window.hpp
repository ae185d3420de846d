#pragma once

#include <cstdint>
#include <optional>

#include "core/report.hpp"

namespace cohort::detail {

/// Weighs the backward passes between two reductions.
///
/// With sample counts, a rank's gradient is kept as the mean over its samples so far, so the ranks'
/// weights always sum to one. A gradient G left over from before the window is not diluted: each
/// pass makes `total = kept * total + added * (gradient + G)`.
class SampleWindow {
 public:
  void begin_pass(std::optional<std::int64_t> count) {
    if (count && *count < 0) fail("the sample count is {}, but must not be negative", *count);
    if (open_ && count.has_value() != samples_.has_value()) {
      fail<StateError>("passes that accumulate must all have a sample count, or none may");
    }
    const std::int64_t before = open_ ? samples_.value_or(0) : 0;
    open_ = true;
    empty_pass_ = count == 0;
    blends_ = before > 0 && !empty_pass_;
    samples_ = count ? std::optional(before + *count) : std::nullopt;
    added_ = blends_ ? static_cast<double>(*count) / static_cast<double>(*samples_) : 1;
    kept_ = blends_ ? static_cast<double>(before) / static_cast<double>(*samples_) : 1;
  }

  void close() noexcept { open_ = false; }
  bool is_open() const noexcept { return open_; }

  /// This rank's weight in the reduction.
  std::optional<std::int64_t> samples() const noexcept { return samples_; }

  /// Whether this pass has no samples. Its gradients, which may be NaN, are ignored.
  bool empty_pass() const noexcept { return empty_pass_; }

  /// Whether this pass is mixed in by the factors below, or simply added.
  bool blends() const noexcept { return blends_; }
  double kept() const noexcept { return kept_; }
  double added() const noexcept { return added_; }

 private:
  std::optional<std::int64_t> samples_;
  double kept_ = 1;
  double added_ = 1;
  bool open_ = false;
  bool empty_pass_ = false;
  bool blends_ = false;
};

}  // namespace cohort::detail
