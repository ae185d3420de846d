#include "comm/transport/gpu/shared_communicator.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <random>
#include <tuple>

#include "core/os/hash.hpp"
#include "core/os/never_destroyed.hpp"

namespace cohort::detail::comm {
namespace {

constexpr int most_pairs = 2;

struct SharedNcclCommunicators {
  std::mutex mutex;  ///< Also guards the members of each.
  std::map<std::uint64_t, std::weak_ptr<SharedNcclCommunicator>> by_processes;
};

SharedNcclCommunicators& shared_communicators() {
  return never_destroyed<SharedNcclCommunicators>();
}

}  // namespace

std::uint64_t process_id() {
  static const std::uint64_t id = hash_of(std::random_device()(), std::random_device()());
  return id;
}

std::shared_ptr<SharedNcclCommunicator> SharedNcclCommunicator::of(
    std::span<const std::uint64_t> processes) {
  std::uint64_t key = 0;
  for (const std::uint64_t process : processes) key = hash_of(key, process);
  auto& [mutex, all] = shared_communicators();
  const std::lock_guard lock(mutex);
  std::erase_if(all, [](const auto& entry) { return entry.second.expired(); });
  auto shared = all[key].lock();
  if (!shared) all[key] = shared = std::make_shared<SharedNcclCommunicator>();
  return shared;
}

std::shared_ptr<NcclCommunicator> SharedNcclCommunicator::get() const {
  const std::lock_guard lock(shared_communicators().mutex);
  return is_usable() ? communicator_ : nullptr;
}

void SharedNcclCommunicator::set(std::shared_ptr<NcclCommunicator> communicator,
                                 std::vector<std::uint64_t> processes, Purpose purpose) {
  const std::lock_guard lock(shared_communicators().mutex);
  communicator_ = std::move(communicator);
  processes_ = std::move(processes);
  purpose_ = purpose;
}

void SharedNcclCommunicator::forget() noexcept {
  const std::lock_guard lock(shared_communicators().mutex);
  communicator_.reset();
}

SharedNcclCommunicator::Path SharedNcclCommunicator::path_to(std::uint64_t process) {
  // A pair's own communicator comes first, since it is made when the ends do not agree on another.
  // Then the largest, which is the least likely to be dropped.
  const auto merit = [](const SharedNcclCommunicator& shared) {
    return std::tuple(shared.purpose_, shared.processes_.size(), shared.communicator_->id());
  };
  auto& [mutex, all] = shared_communicators();
  const std::lock_guard lock(mutex);
  std::shared_ptr<SharedNcclCommunicator> best;
  Path path;
  for (const auto& [key, entry] : all) {
    const auto shared = entry.lock();
    if (!shared || !shared->is_usable() || (best && merit(*shared) < merit(*best))) continue;
    const auto found = std::ranges::find(shared->processes_, process);
    if (found == shared->processes_.end()) continue;
    best = shared;
    path = {shared->communicator_, static_cast<int>(found - shared->processes_.begin())};
  }
  return path;
}

bool SharedNcclCommunicator::has_room_for_pair() const {
  const std::lock_guard lock(shared_communicators().mutex);
  const auto is_another_pair = [this](const auto& entry) {
    const auto shared = entry.second.lock();
    return shared && shared.get() != this && shared->is_usable() &&
           shared->purpose_ == Purpose::messages;
  };
  return std::ranges::count_if(shared_communicators().by_processes, is_another_pair) < most_pairs;
}

}  // namespace cohort::detail::comm
