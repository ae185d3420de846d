#include "rpc/references/owner_lock.hpp"

#include <thread>

#include "comm/internal.hpp"
#include "core/error/report.hpp"
#include "tensor/access.hpp"

namespace cohort::detail::rpc {
namespace {

using namespace std::chrono_literals;

/// Not borrowed, on a GPU, part of a gradient bucket or the like, or from `allocate_shared`.
bool is_free_to_move(const Storage& storage) {
  const Block& block = storage.block();
  return !storage.is_borrowed() && block.device == Device::cpu && block.data.use_count() == 1 &&
         comm::find_shared({block.data.get(), block.size}).segment == 0;
}

}  // namespace

OwnerLock::~OwnerLock() {
  if (heap_) heap_->forget(this);
}

std::shared_ptr<OwnerLock> OwnerLock::of(const std::shared_ptr<Storage>& storage) {
  AccessGuard* access_guard = tensor::StorageAccess::access_guard(*storage);
  if (access_guard == nullptr)
    access_guard =
        &tensor::StorageAccess::set_access_guard(*storage, std::make_unique<OwnerLock>());
  return {storage, static_cast<OwnerLock*>(access_guard)};
}

bool OwnerLock::try_lock(LockAttempt& attempt) noexcept {
  const std::lock_guard lock(mutex_);
  return attempt.try_lock(*seqlock_);
}

void OwnerLock::begin_write() noexcept {
  const std::lock_guard lock(mutex_);
  seqlock_->begin_write();
}

void OwnerLock::unlock() noexcept {
  const std::lock_guard lock(mutex_);
  seqlock_->unlock();
}

std::uint64_t OwnerLock::remote_writes() const noexcept {
  const std::lock_guard lock(mutex_);
  return seqlock_->writes();
}

void OwnerLock::note_requires_grad() noexcept {
  const std::lock_guard lock(mutex_);
  seqlock_->note_requires_grad();
}

bool OwnerLock::place(const Tensor& tensor, const std::shared_ptr<Heap>& heap, ValueInfo& info) {
  if (!heap || !tensor.is_contiguous()) return true;
  const std::lock_guard lock(mutex_);
  if (!heap_ && is_free_to_move(*tensor.storage())) {
    // Whoever holds the lock is using the memory where it is.
    if (!LockAttempt().try_lock(own_seqlock_)) return true;
    const Unlock unlock(own_seqlock_);
    if (!move_into(tensor.storage(), heap)) return false;
  }
  if (heap_ == heap && !SeqLock::is_invalidated(seqlock_->sequence())) {
    info.seqlock = heap->offset_of(seqlock_);
    info.elements = heap->offset_of(tensor.view().data());
  }
  return true;
}

bool OwnerLock::move_into(const std::shared_ptr<Storage>& storage,
                          const std::shared_ptr<Heap>& heap) {
  // Two blocks, because other ranks go on reading the seqlock after the elements have moved
  // elsewhere.
  std::optional<Block> seqlock_memory = heap->allocate(sizeof(SeqLock));
  std::optional<Block> elements = heap->allocate(storage->block().size);
  if (!seqlock_memory || !elements) return false;
  heap->add_storage(this, storage);
  heap_ = heap;
  tensor::StorageAccess::move_to(*storage, std::move(*elements));
  seqlock_memory_ = std::move(*seqlock_memory);
  seqlock_ = new (seqlock_memory_.data.get()) SeqLock;
  seqlock_->copy_from(own_seqlock_);
  seqlock_->unlock();
  return true;
}

bool OwnerLock::is_in_heap() const noexcept {
  const std::lock_guard lock(mutex_);
  return heap_ && !SeqLock::is_invalidated(seqlock_->sequence());
}

void OwnerLock::move_out(Storage& storage) {
  // A lock that stays taken is a `WriteLock` of this process, and must not hold up the shutdown.
  const bool locked = lock_within(100ms);
  const std::lock_guard lock(mutex_);
  if (!SeqLock::is_invalidated(seqlock_->sequence())) {
    seqlock_->invalidate();
    tensor::StorageAccess::move_to(storage, host_pool().allocate(storage.block().size));
  }
  own_seqlock_.copy_from(*seqlock_);
  if (locked) {
    seqlock_->unlock();
    own_seqlock_.unlock();
  }
  seqlock_ = &own_seqlock_;
  seqlock_memory_ = {};
  std::exchange(heap_, nullptr)->forget(this);
}

// Without polling: this also runs inside MPI_Finalize.
bool OwnerLock::lock_within(Clock::duration timeout) {
  const Clock::time_point start = Clock::now();
  Backoff backoff;
  for (LockAttempt attempt; !try_lock(attempt); backoff.pause()) {
    if (Clock::now() - start > timeout) return false;
  }
  return true;
}

std::shared_ptr<void> OwnerLock::lock_for_move() {
  const Clock::time_point start = Clock::now();
  LockAttempt attempt;
  wait_until([&] {
    if (Clock::now() - start > 1min) {
      fail<TimeoutError>(
          "relocate: a tensor behind a remote reference has been locked for a minute. Release its "
          "WriteLock before it is moved");
    }
    return try_lock(attempt);
  });
  {
    const std::lock_guard lock(mutex_);
    if (heap_) seqlock_->invalidate();
  }
  return {this, [this](void* /*owner_lock*/) { unlock(); }};
}

}  // namespace cohort::detail::rpc
