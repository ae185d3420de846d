#include <cohort/tensor/storage.hpp>

#include "core/error/report.hpp"
#include "core/memory/relocation.hpp"
#include "gpu/copy.hpp"
#include "tensor/access.hpp"

namespace cohort {

Storage::Storage(Block block, Ownership ownership) noexcept
    : block_(std::move(block)), ownership_(ownership) {
  static std::atomic<std::uint64_t> next_number = 1;
  if (!is_borrowed()) link_.storage = next_number.fetch_add(1, std::memory_order_relaxed);
}

Storage::~Storage() {
  delete access_guard_.load();
  if (has_moved_) detail::forget_relocation(link_.storage);
}

void Storage::relocate(Block destination) {
  detail::AccessGuard* const others = access_guard_;
  const std::shared_ptr<void> hold = others != nullptr ? others->lock_for_move() : nullptr;
  detail::tensor::StorageAccess::move_to(*this, std::move(destination));
}

namespace detail::tensor {

AccessGuard& StorageAccess::set_access_guard(Storage& storage,
                                             std::unique_ptr<AccessGuard> access_guard) noexcept {
  AccessGuard* present = nullptr;
  if (!storage.access_guard_.compare_exchange_strong(present, access_guard.get())) return *present;
  return *access_guard.release();
}

void StorageAccess::move_to(Storage& storage, Block destination) {
  if (storage.is_borrowed()) fail<StateError>("relocate: borrowed memory cannot move");
  const std::size_t size = storage.block_.size;
  if (destination.size < size) {
    fail("relocate: {} bytes do not fit in a block of {}", size, destination.size);
  }
  destination.size = size;
  gpu::copy(gpu::bytes_of(destination), gpu::bytes_of(storage.block_));
  note_relocation(storage.link_.storage, destination);
  storage.has_moved_ = true;
  storage.block_ = std::move(destination);
}

}  // namespace detail::tensor
}  // namespace cohort
