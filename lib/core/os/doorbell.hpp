#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace cohort::detail::inline core {

/// Lets one process wake another's threads, where it lies in shared memory. All zeros is a new one.
///
/// A sleeper arms it, looks for work once more, and then sleeps. A sender makes its work visible,
/// and then rings. Both exchange the one word, so at least one of them sees the other.
class alignas(128) Doorbell {
 public:
  void arm() noexcept { armed_.exchange(1); }

  /// Returns at once if it has rung since `arm`.
  void sleep(std::chrono::milliseconds longest) noexcept;

  void ring() noexcept {
    if (armed_.exchange(0) != 0) wake_sleepers();
  }

 private:
  void wake_sleepers() noexcept;

  std::atomic<std::uint32_t> armed_;
};

}  // namespace cohort::detail::inline core
