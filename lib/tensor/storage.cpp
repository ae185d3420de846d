#include <cohort/tensor/storage.hpp>

#include "core/copy.hpp"
#include "core/gpu/copy.hpp"
#include "core/report.hpp"

namespace cohort {

void Storage::relocate(Block destination) {
  detail::Custodian* const others = custodian();
  const std::shared_ptr<void> hold = others != nullptr ? others->hold_for_move() : nullptr;
  move_to(std::move(destination));
}

detail::Custodian& Storage::entrust(std::unique_ptr<detail::Custodian> custodian) noexcept {
  detail::Custodian* present = nullptr;
  if (!custodian_.compare_exchange_strong(present, custodian.get())) return *present;
  return *custodian.release();
}

void Storage::move_to(Block destination) {
  if (is_borrowed()) detail::fail<StateError>("relocate: borrowed memory cannot move");
  if (destination.size < block_.size) {
    detail::fail("relocate: {} bytes do not fit in a block of {}", block_.size, destination.size);
  }
  destination.size = block_.size;
  detail::copy(detail::gpu::bytes_of(destination), detail::gpu::bytes_of(block_));
  block_ = std::move(destination);
}

}  // namespace cohort
