#pragma once

#include <atomic>
#include <cassert>
#include <cstdint>
#include <optional>

#include "core/async/progress.hpp"
#include "core/error/namespaces.hpp"
#include "rpc/references/barriers.hpp"

namespace cohort::detail::rpc {

/// A value's writer lock and sequence number. It may lie in a window, where the ranks of one host
/// change it with the processor's atomics, and any rank may read the sequence number.
///
/// A reader without the lock takes the number, the data and the number again. It keeps the data if
/// the number was stable and has not changed.
class SeqLock {
 public:
  /// A number is odd during a write, and is invalidated once the value has left this memory.
  static constexpr bool is_stable(std::uint64_t sequence) noexcept {
    return (sequence & (1 | invalidated)) == 0;
  }
  static constexpr bool is_invalidated(std::uint64_t sequence) noexcept {
    return (sequence & invalidated) != 0;
  }

  /// Whether the tensor has been made to require a gradient. This is in the sequence number so that
  /// readers learn it at no cost.
  static constexpr bool requires_grad(std::uint64_t sequence) noexcept {
    return (sequence & grad_required) != 0;
  }
  void note_requires_grad() noexcept { sequence_.fetch_or(grad_required); }

  std::uint64_t sequence() const noexcept { return sequence_.load(std::memory_order_acquire); }
  std::uint64_t writes() const noexcept {
    return (sequence() & ~(invalidated | grad_required)) / 2;
  }

  /// Call this with the lock, before the first store.
  void begin_write() noexcept {
    assert(locked_ != 0);
    sequence_.fetch_or(1);
    store_barrier();
  }

  /// Ends the write, if there is one.
  void unlock() noexcept {
    assert(locked_ != 0);
    store_barrier();
    if (sequence() % 2 == 1) sequence_.fetch_add(1, std::memory_order_release);
    locked_.store(0, std::memory_order_release);
  }

  /// Readers see this before any store of whoever gets the value's memory next.
  void invalidate() noexcept {
    sequence_.fetch_or(invalidated);
    store_barrier();
  }

  /// Takes the state of `other`, so that whoever has locked that may unlock this one.
  void copy_from(const SeqLock& other) noexcept {
    sequence_ = other.sequence() & ~invalidated;
    locked_ = other.locked_.load();
  }

 private:
  friend class LockAttempt;

  static constexpr std::uint64_t invalidated = std::uint64_t{1} << 63;
  static constexpr std::uint64_t grad_required = std::uint64_t{1} << 62;

  /// First, because other hosts read it at the seqlock's offset.
  std::atomic<std::uint64_t> sequence_ = 0;
  std::atomic<std::uint32_t> locked_ = 0;
  /// Whether an attempt to lock has failed since the lock was last taken.
  std::atomic<std::uint32_t> contended_ = 0;
};

static_assert(std::atomic<std::uint64_t>::is_always_lock_free, "processes share a seqlock");

/// One thread's attempts to take a seqlock. A later arrival lets those that already wait go first,
/// or a loop of writes would starve a waiter that sleeps between its tries.
class LockAttempt {
 public:
  bool try_lock(SeqLock& seqlock) noexcept {
    if (!waiting_ && seqlock.contended_.load(std::memory_order_relaxed) != 0 && should_defer()) {
      return false;
    }
    if (seqlock.locked_.exchange(1, std::memory_order_acquire) == 0) {
      seqlock.contended_.store(0, std::memory_order_relaxed);
      return true;
    }
    waiting_ = true;
    seqlock.contended_.store(1, std::memory_order_relaxed);
    return false;
  }

 private:
  /// A new attempt defers only for a while, because the waiter may have given up. That time is
  /// longer than a waiter's longest sleep.
  bool should_defer() noexcept {
    const Clock::time_point now = Clock::now();
    if (!defer_until_) defer_until_ = now + std::chrono::milliseconds(2);
    return now < *defer_until_;
  }

  bool waiting_ = false;
  std::optional<Clock::time_point> defer_until_;
};

}  // namespace cohort::detail::rpc
