#include "rpc/offers.hpp"

#include "comm/collectives/objects/serialised_object.hpp"
#include "comm/transport/mpi/process.hpp"
#include "core/async/progress.hpp"

// An offer is destroyed outside the lock, because that runs the destructors of the user's objects.

namespace cohort::detail::calls {

std::uint64_t Offers::add(std::span<const Payload> arrays, std::vector<Block> copies,
                          std::shared_ptr<const void> owner) {
  const std::lock_guard lock(mutex_);
  Offer& offer = waiting_[++last_id_];
  offer.arrays = pieces_of(arrays);
  offer.copies = std::move(copies);
  offer.owner = std::move(owner);
  return last_id_;
}

void Offers::accept(std::uint64_t id, int receiver, int tag) {
  const std::lock_guard lock(mutex_);
  Offer& offer = moving_.insert(waiting_.extract(id)).position->second;
  ++transfers_;
  const auto mpi = lock_mpi();
  offer.transfer.emplace(link_, tag).send(offer.arrays, receiver);
}

void Offers::drop(std::uint64_t id) {
  Map::node_type dropped;
  const std::lock_guard lock(mutex_);
  dropped = waiting_.extract(id);
}

void Offers::reclaim(std::uint64_t id) {
  wait_until([&] {
    const std::lock_guard lock(mutex_);
    const auto entry = waiting_.find(id);
    if (entry == waiting_.end()) return !moving_.contains(id);
    for (Bytes& array : entry->second.arrays) {
      const Block& copy = entry->second.copies.emplace_back(host_pool().allocate(array.size()));
      copy_bytes(copy.data.get(), array.data(), array.size());
      array = {copy.data.get(), array.size()};
    }
    return true;
  });
}

bool Offers::finish_transfers() {
  Map finished;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return false;
  const auto mpi = lock_mpi();
  for (auto entry = moving_.begin(); entry != moving_.end();) {
    const auto current = entry++;
    if (current->second.transfer->test()) finished.insert(moving_.extract(current));
  }
  transfers_ -= finished.size();
  return !finished.empty();
}

}  // namespace cohort::detail::calls
