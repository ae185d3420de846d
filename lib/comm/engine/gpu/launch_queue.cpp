#include "comm/engine/gpu/launch_queue.hpp"

#include <algorithm>
#include <deque>
#include <mutex>

namespace cohort::detail {
namespace {

struct Place {
  std::uint64_t number;
  bool collective;
};

struct Line {
  std::uint64_t join(bool collective) {
    places.push_back({++issued, collective});
    return issued;
  }

  std::mutex mutex;
  std::deque<Place> places;
  std::uint64_t issued = 0;
  std::uint64_t commitments = 0;
  std::weak_ptr<Postponed> postponed;
};

Line& line() {
  static auto* const instance = new Line;  // Never destroyed: static futures may hold a turn.
  return *instance;
}

void issue_postponed(const Postponed* except) {
  std::unique_lock lock(line().mutex);
  const auto earlier = std::exchange(line().postponed, {}).lock();
  lock.unlock();
  if (earlier && earlier.get() != except) earlier->issue();
}

}  // namespace

Turn Turn::for_collective() {
  issue_postponed(nullptr);
  const std::lock_guard lock(line().mutex);
  return Turn(line().join(true));
}

std::optional<Turn> Turn::for_message() {
  const std::lock_guard lock(line().mutex);
  if (line().commitments > 0 || std::ranges::any_of(line().places, &Place::collective)) return {};
  return Turn(line().join(false));
}

Turn::~Turn() {
  if (number_ == 0) return;
  const std::lock_guard lock(line().mutex);
  line().places.erase(std::ranges::find(line().places, number_, &Place::number));
}

bool Turn::has_come() const {
  const std::lock_guard lock(line().mutex);
  return line().places.front().number == number_;
}

bool Turn::is_contended() {
  const std::lock_guard lock(line().mutex);
  return std::ranges::count_if(line().places, &Place::collective) > 1;
}

Commitment::Commitment() {
  const std::lock_guard lock(line().mutex);
  ++line().commitments;
}

Commitment::~Commitment() {
  const std::lock_guard lock(line().mutex);
  --line().commitments;
}

std::uint64_t Commitment::count() {
  const std::lock_guard lock(line().mutex);
  return line().commitments;
}

void postpone(const std::shared_ptr<Postponed>& collectives) {
  issue_postponed(collectives.get());
  const std::lock_guard lock(line().mutex);
  line().postponed = collectives;
}

void withdraw(const Postponed& collectives) {
  std::unique_lock lock(line().mutex);
  const auto held = line().postponed.lock();
  if (held.get() == &collectives) line().postponed.reset();
  lock.unlock();
}

}  // namespace cohort::detail
