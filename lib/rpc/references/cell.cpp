#include "rpc/references/cell.hpp"

#include <thread>

#include "comm/transport/shm/shared_arrays.hpp"
#include "core/error/report.hpp"

namespace cohort::detail {
namespace {

using namespace std::chrono_literals;

/// Not borrowed, on a GPU, part of a gradient bucket or the like, or from `allocate_shared`.
bool is_free_to_move(const Storage& storage) {
  const Block& block = storage.block();
  return !storage.is_borrowed() && block.device == Device::cpu && block.data.use_count() == 1 &&
         find_shared({block.data.get(), block.size}).segment == 0;
}

}  // namespace

Cell::~Cell() {
  if (heap_) heap_->forget(this);
}

std::shared_ptr<Cell> Cell::of(const std::shared_ptr<Storage>& storage) {
  Custodian* custodian = storage->custodian();
  if (custodian == nullptr) custodian = &storage->entrust(std::make_unique<Cell>());
  return {storage, static_cast<Cell*>(custodian)};
}

bool Cell::try_lock(LockAttempt& attempt) noexcept {
  const std::lock_guard lock(mutex_);
  return attempt.try_lock(*latch_);
}

void Cell::begin_write() noexcept {
  const std::lock_guard lock(mutex_);
  latch_->begin_write();
}

void Cell::unlock() noexcept {
  const std::lock_guard lock(mutex_);
  latch_->unlock();
}

std::uint64_t Cell::outside_writes() const noexcept {
  const std::lock_guard lock(mutex_);
  return latch_->writes();
}

void Cell::note_requires_grad() noexcept {
  const std::lock_guard lock(mutex_);
  latch_->note_requires_grad();
}

bool Cell::place(const Tensor& tensor, const std::shared_ptr<Heap>& heap, ValueInfo& placement) {
  if (!heap || !tensor.is_contiguous()) return true;
  const std::lock_guard lock(mutex_);
  if (!heap_ && is_free_to_move(*tensor.storage())) {
    // Whoever holds the lock is using the memory where it is.
    if (!LockAttempt().try_lock(own_latch_)) return true;
    const Unlock unlock(own_latch_);
    if (!move_in(tensor.storage(), heap)) return false;
  }
  if (heap_ == heap && !Latch::is_vacated(latch_->stamp())) {
    placement.latch = heap->offset_of(latch_);
    placement.elements = heap->offset_of(tensor.view().data());
  }
  return true;
}

bool Cell::move_in(const std::shared_ptr<Storage>& storage, const std::shared_ptr<Heap>& heap) {
  // Apart, because other ranks go on reading the latch after the elements have moved elsewhere.
  std::optional<Block> latch_memory = heap->allocate(sizeof(Latch));
  std::optional<Block> elements = heap->allocate(storage->block().size);
  if (!latch_memory || !elements) return false;
  heap->enrol(this, storage);
  heap_ = heap;
  storage->move_to(std::move(*elements));
  latch_memory_ = std::move(*latch_memory);
  latch_ = new (latch_memory_.data.get()) Latch;
  latch_->take_over(own_latch_);
  latch_->unlock();
  return true;
}

bool Cell::is_in_heap() const noexcept {
  const std::lock_guard lock(mutex_);
  return heap_ && !Latch::is_vacated(latch_->stamp());
}

void Cell::evacuate(Storage& storage) {
  // A lock that stays taken is a `WriteLock` of this process, and must not hold up the shutdown.
  const bool locked = lock_within(100ms);
  const std::lock_guard lock(mutex_);
  if (!Latch::is_vacated(latch_->stamp())) {
    latch_->vacate();
    storage.move_to(host_pool().allocate(storage.block().size));
  }
  own_latch_.take_over(*latch_);
  if (locked) {
    latch_->unlock();
    own_latch_.unlock();
  }
  latch_ = &own_latch_;
  latch_memory_ = {};
  std::exchange(heap_, nullptr)->forget(this);
}

// Without polling: this also runs inside MPI_Finalize.
bool Cell::lock_within(Clock::duration patience) {
  const Clock::time_point start = Clock::now();
  Backoff backoff;
  for (LockAttempt attempt; !try_lock(attempt); backoff.pause()) {
    if (Clock::now() - start > patience) return false;
  }
  return true;
}

std::shared_ptr<void> Cell::hold_for_move() {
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
    if (heap_) latch_->vacate();
  }
  return {this, [this](void* /*cell*/) { unlock(); }};
}

}  // namespace cohort::detail
