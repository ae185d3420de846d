#pragma once

#include <memory>
#include <mutex>

#include <cohort/rpc/references/reference.hpp>

#include "rpc/references/heap.hpp"
#include "rpc/references/seqlock.hpp"

namespace cohort::detail::rpc {

/// The owner's handle to a value's seqlock. The seqlock is in the heap while the value is, and
/// otherwise in this object. For a tensor, the storage holds the `OwnerLock`, so all references to
/// that memory share one lock. Thread-safe.
class OwnerLock final : public AccessGuard {
 public:
  OwnerLock() = default;
  OwnerLock(const OwnerLock&) = delete;
  OwnerLock& operator=(const OwnerLock&) = delete;
  ~OwnerLock() override;

  /// The storage's lock, made if need be. The pointer keeps the storage alive.
  static std::shared_ptr<OwnerLock> of(const std::shared_ptr<Storage>& storage);

  bool try_lock(LockAttempt& attempt) noexcept;
  void begin_write() noexcept;
  void unlock() noexcept;

  /// Moves the tensor's storage into `heap` if it can, and then gives `info` its offsets.
  /// Returns false only if the heap had no room.
  bool place(const Tensor& tensor, const std::shared_ptr<Heap>& heap, ValueInfo& info);

  bool is_in_heap() const noexcept;

  /// Takes the storage and the seqlock out of the heap, whose memory is about to go.
  void move_out(Storage& storage);

  std::uint64_t remote_writes() const noexcept override;
  std::shared_ptr<void> lock_for_move() override;
  void note_requires_grad() noexcept override;

 private:
  bool move_into(const std::shared_ptr<Storage>& storage, const std::shared_ptr<Heap>& heap);
  bool lock_within(Clock::duration timeout);

  mutable std::mutex mutex_;  ///< Guards the members below, and is never held for long.
  SeqLock own_seqlock_;
  SeqLock* seqlock_ = &own_seqlock_;
  Block seqlock_memory_;
  std::shared_ptr<Heap> heap_;
};

/// Unlocks an `OwnerLock` or a `SeqLock` at the end of the scope.
template <class Lockable>
class [[nodiscard]] Unlock {
 public:
  explicit Unlock(Lockable& lockable) noexcept : lockable_(lockable) {}
  Unlock(const Unlock&) = delete;
  Unlock& operator=(const Unlock&) = delete;
  ~Unlock() { lockable_.unlock(); }

 private:
  Lockable& lockable_;
};

}  // namespace cohort::detail::rpc
