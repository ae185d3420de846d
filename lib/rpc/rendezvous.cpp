#include "rpc/rendezvous.hpp"

#include <cassert>

// An entry is destroyed outside the lock, because that runs the destructors of the user's objects.

namespace cohort::detail::rpc {

std::uint64_t RendezvousTable::add(std::span<const Payload> arrays, std::vector<Block> copies,
                                   std::shared_ptr<const void> owner, std::optional<int> caller) {
  const std::lock_guard lock(mutex_);
  Entry& entry = waiting_[++last_id_];
  entry.arrays = comm::pieces_of(arrays);
  entry.copies = std::move(copies);
  entry.owner = std::move(owner);
  entry.caller = caller;
  count_reply(entry, 1);
  return last_id_;
}

void RendezvousTable::count_reply(const Entry& entry, int sign) {
  if (!entry.caller) return;
  std::size_t bytes = 0;
  for (const comm::Bytes array : entry.arrays) bytes += array.size();
  if (sign < 0) bytes = -bytes;
  reply_bytes_by_caller_[*entry.caller] += bytes;
  reply_bytes_ += bytes;
}

std::size_t RendezvousTable::reply_bytes(int caller) {
  const std::lock_guard lock(mutex_);
  return reply_bytes_by_caller_[caller];
}

void RendezvousTable::start_transfer(std::uint64_t id, int receiver, int tag) {
  const std::lock_guard lock(mutex_);
  assert(waiting_.contains(id));
  Entry& entry = sending_.insert(waiting_.extract(id)).position->second;
  ++transfers_;
  const auto mpi = comm::lock_mpi();
  entry.transfer.emplace(link_, tag).send(entry.arrays, receiver);
}

void RendezvousTable::cancel(std::uint64_t id) {
  Map::node_type dropped;
  const std::lock_guard lock(mutex_);
  dropped = waiting_.extract(id);
  if (dropped) count_reply(dropped.mapped(), -1);
}

bool RendezvousTable::try_release(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  const auto entry = waiting_.find(id);
  if (entry == waiting_.end()) return !sending_.contains(id);
  for (comm::Bytes& array : entry->second.arrays) {
    const Block& copy = entry->second.copies.emplace_back(host_pool().allocate(array.size()));
    comm::copy_bytes(copy.data.get(), array.data(), array.size());
    array = {copy.data.get(), array.size()};
  }
  return true;
}

bool RendezvousTable::finish_transfers() {
  Map finished;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return false;
  const auto mpi = comm::lock_mpi();
  for (auto entry = sending_.begin(); entry != sending_.end();) {
    const auto current = entry++;
    if (!current->second.transfer->test()) continue;
    count_reply(current->second, -1);
    finished.insert(sending_.extract(current));
  }
  transfers_ -= finished.size();
  return !finished.empty();
}

}  // namespace cohort::detail::rpc
