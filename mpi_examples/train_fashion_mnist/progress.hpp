#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string_view>

/// Shows how training is going: a line an epoch, with a bar below on a terminal.
class Progress {
 public:
  enum class Style : std::uint8_t { silent, lines, bar };

  /// The style that `--progress` asks for: "bar", "lines" or "auto".
  static Style style_for(std::string_view choice);

  /// Starts the clock. A run that resumes has taken `first_step` of its steps.
  Progress(Style style, std::int64_t epochs, std::int64_t steps, std::int64_t first_step);

  /// Calls `loss` only when it draws.
  void finish_step(const std::function<double()>& loss);
  void finish_epoch(std::int64_t number, double mean_loss);

  double seconds() const;

 private:
  Style style_;
  std::int64_t epochs_;
  std::int64_t steps_;
  std::int64_t first_step_;
  std::int64_t steps_done_ = first_step_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double next_drawing_ = 0;
};
