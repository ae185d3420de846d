#pragma once

#include <algorithm>
#include <chrono>

namespace cohort::detail::inline core {

/// Detects from a thread's yields whether it shares its core with one that computes. A yield to
/// such a thread costs a whole time slice, whereas a sleeper gets the core back as it wakes.
class ContentionDetector {
 public:
  using Time = std::chrono::steady_clock::time_point;

  bool holds_at(Time now) const noexcept { return now < until_; }

  /// Contention is assumed for as long again as yields have been slow, up to 100 ms. So one slow
  /// yield costs little, and on a busy core few yields are risked.
  void note_yield(Time start, Time end) noexcept {
    using namespace std::chrono_literals;
    if (end - start < 1ms) return;
    if (start - until_ > 10ms) since_ = start;
    until_ = end + std::min<Time::duration>(end - since_, 100ms);
  }

 private:
  Time since_, until_;
};

}  // namespace cohort::detail::inline core
