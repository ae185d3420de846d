#include "comm/engine/gpu/launch_queue.hpp"

#include <algorithm>
#include <cassert>
#include <deque>
#include <mutex>

#include "core/os/never_destroyed.hpp"

namespace cohort::detail::comm {
namespace {

struct QueueEntry {
  std::uint64_t number;
  bool collective;
};

struct LaunchQueue {
  std::uint64_t join(bool collective) {
    entries.push_back({++issued, collective});
    return issued;
  }

  std::mutex mutex;
  std::deque<QueueEntry> entries;
  std::uint64_t issued = 0;
  std::uint64_t reservations = 0;
  std::weak_ptr<DeferredCollectives> deferred;
};

LaunchQueue& launch_queue() { return never_destroyed<LaunchQueue>(); }

void issue_deferred(const DeferredCollectives* except) {
  std::unique_lock lock(launch_queue().mutex);
  const auto earlier = std::exchange(launch_queue().deferred, {}).lock();
  lock.unlock();
  if (earlier && earlier.get() != except) earlier->issue();
}

}  // namespace

LaunchTicket LaunchTicket::for_collective() {
  issue_deferred(nullptr);
  const std::lock_guard lock(launch_queue().mutex);
  return LaunchTicket(launch_queue().join(true));
}

std::optional<LaunchTicket> LaunchTicket::for_message() {
  const std::lock_guard lock(launch_queue().mutex);
  if (launch_queue().reservations > 0 ||
      std::ranges::any_of(launch_queue().entries, &QueueEntry::collective))
    return {};
  return LaunchTicket(launch_queue().join(false));
}

LaunchTicket::~LaunchTicket() {
  if (number_ == 0) return;
  const std::lock_guard lock(launch_queue().mutex);
  launch_queue().entries.erase(
      std::ranges::find(launch_queue().entries, number_, &QueueEntry::number));
}

bool LaunchTicket::is_first() const {
  const std::lock_guard lock(launch_queue().mutex);
  assert(number_ != 0 && !launch_queue().entries.empty());
  return launch_queue().entries.front().number == number_;
}

bool LaunchTicket::is_contended() {
  const std::lock_guard lock(launch_queue().mutex);
  return std::ranges::count_if(launch_queue().entries, &QueueEntry::collective) > 1;
}

LaunchReservation::LaunchReservation() {
  const std::lock_guard lock(launch_queue().mutex);
  ++launch_queue().reservations;
}

LaunchReservation::~LaunchReservation() {
  const std::lock_guard lock(launch_queue().mutex);
  assert(launch_queue().reservations > 0);
  --launch_queue().reservations;
}

std::uint64_t LaunchReservation::count() {
  const std::lock_guard lock(launch_queue().mutex);
  return launch_queue().reservations;
}

void defer_launch(const std::shared_ptr<DeferredCollectives>& collectives) {
  issue_deferred(collectives.get());
  const std::lock_guard lock(launch_queue().mutex);
  launch_queue().deferred = collectives;
}

void cancel_deferred_launch(const DeferredCollectives& collectives) {
  std::unique_lock lock(launch_queue().mutex);
  const auto held = launch_queue().deferred.lock();
  if (held.get() == &collectives) launch_queue().deferred.reset();
  lock.unlock();
}

}  // namespace cohort::detail::comm
