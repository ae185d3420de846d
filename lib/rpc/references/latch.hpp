#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "core/async/progress.hpp"

namespace cohort::detail {

/// A value's writer lock and version stamp. It may lie in a window, where the ranks of one host
/// change it with the processor's atomics, and any rank may read the stamp.
///
/// A reader without the lock takes the stamp, the data and the stamp again, and keeps the data if
/// the stamp was steady and has not changed.
class Latch {
 public:
  /// Neither odd, as it is during a write, nor marked as that of memory which the value has left.
  static constexpr bool is_steady(std::uint64_t stamp) noexcept {
    return (stamp & (1 | vacated)) == 0;
  }
  static constexpr bool is_vacated(std::uint64_t stamp) noexcept { return (stamp & vacated) != 0; }

  /// Whether the tensor has been made to require a gradient. This is in the stamp so that readers
  /// learn it at no cost.
  static constexpr bool requires_grad(std::uint64_t stamp) noexcept {
    return (stamp & grad_required) != 0;
  }
  void note_requires_grad() noexcept { stamp_.fetch_or(grad_required); }

  std::uint64_t stamp() const noexcept { return stamp_.load(std::memory_order_acquire); }
  std::uint64_t writes() const noexcept { return (stamp() & ~(vacated | grad_required)) / 2; }

  /// Call this with the lock, before the first store.
  void begin_write() noexcept {
    stamp_.fetch_or(1);
    std::atomic_thread_fence(std::memory_order_release);
  }

  /// Ends the write, if there is one.
  void unlock() noexcept {
    if (stamp() % 2 == 1) stamp_.fetch_add(1, std::memory_order_release);
    locked_.store(0, std::memory_order_release);
  }

  void vacate() noexcept { stamp_.fetch_or(vacated); }

  /// Goes on where `other` stands, so that its holder may unlock this one.
  void take_over(const Latch& other) noexcept {
    stamp_ = other.stamp() & ~vacated;
    locked_ = other.locked_.load();
  }

 private:
  friend class LockAttempt;

  static constexpr std::uint64_t vacated = std::uint64_t{1} << 63;
  static constexpr std::uint64_t grad_required = std::uint64_t{1} << 62;

  std::atomic<std::uint64_t> stamp_ = 0;  ///< First: other hosts read it at the latch's offset.
  std::atomic<std::uint32_t> locked_ = 0;
  std::atomic<std::uint32_t> wanted_ = 0;  ///< Whether anyone has failed since it was last taken.
};

static_assert(std::atomic<std::uint64_t>::is_always_lock_free, "processes share a latch");

/// One party's tries at a latch. A newcomer lets those that already wait go first, or a loop of
/// writes would starve a waiter that sleeps between its tries.
class LockAttempt {
 public:
  bool try_lock(Latch& latch) noexcept {
    if (!waiting_ && latch.wanted_.load(std::memory_order_relaxed) != 0 && is_patient()) {
      return false;
    }
    if (latch.locked_.exchange(1, std::memory_order_acquire) == 0) {
      latch.wanted_.store(0, std::memory_order_relaxed);
      return true;
    }
    waiting_ = true;
    latch.wanted_.store(1, std::memory_order_relaxed);
    return false;
  }

 private:
  /// Bounded, because the waiter may have given up. It outlasts a wait's longest sleep.
  bool is_patient() noexcept {
    const Clock::time_point now = Clock::now();
    if (!patient_until_) patient_until_ = now + std::chrono::milliseconds(2);
    return now < *patient_until_;
  }

  bool waiting_ = false;
  std::optional<Clock::time_point> patient_until_;
};

}  // namespace cohort::detail
