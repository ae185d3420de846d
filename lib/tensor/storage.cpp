#include <cohort/tensor/storage.hpp>

#include "core/error/report.hpp"
#include "core/memory/relocation.hpp"
#include "gpu/copy.hpp"

namespace cohort {

Storage::Storage(Block block, Ownership ownership, const detail::StorageLink& lender) noexcept
    : block_(std::move(block)), link_(lender), ownership_(ownership) {
  static std::atomic<std::uint64_t> next_number = 1;
  if (!is_borrowed()) link_.storage = next_number.fetch_add(1, std::memory_order_relaxed);
}

Storage::~Storage() {
  delete access_guard();
  if (has_moved_) detail::forget_relocation(link_.storage);
}

void Storage::relocate(Block destination) {
  detail::AccessGuard* const others = access_guard();
  const std::shared_ptr<void> hold = others != nullptr ? others->lock_for_move() : nullptr;
  move_to(std::move(destination));
}

detail::AccessGuard& Storage::set_access_guard(
    std::unique_ptr<detail::AccessGuard> access_guard) noexcept {
  detail::AccessGuard* present = nullptr;
  if (!access_guard_.compare_exchange_strong(present, access_guard.get())) return *present;
  return *access_guard.release();
}

void Storage::move_to(Block destination) {
  if (is_borrowed()) detail::fail<StateError>("relocate: borrowed memory cannot move");
  if (destination.size < block_.size) {
    detail::fail("relocate: {} bytes do not fit in a block of {}", block_.size, destination.size);
  }
  destination.size = block_.size;
  detail::copy(detail::gpu::bytes_of(destination), detail::gpu::bytes_of(block_));
  detail::note_relocation(link_.storage, destination);
  has_moved_ = true;
  block_ = std::move(destination);
}

}  // namespace cohort
