#include "rpc/references/pending.hpp"

#include <utility>

#include "comm/internal.hpp"
#include "core/trace/history.hpp"

namespace cohort::detail::rpc {

void PendingAccesses::add(std::shared_ptr<PendingAccess> access, Clock::duration timeout) {
  const Clock::time_point now = Clock::now();
  const std::lock_guard lock(mutex_);
  entries_.push_back({std::move(access), now + std::min(timeout, Clock::time_point::max() - now)});
  ++count_;
}

std::vector<PendingAccesses::Entry> PendingAccesses::take_all() {
  const std::lock_guard lock(mutex_);
  return std::exchange(entries_, {});
}

bool PendingAccesses::poll(PollMode poll_mode) {
  if (empty()) return false;
  const auto now = poll_mode == PollMode::thorough ? Clock::now() : Clock::time_point::min();
  std::vector<Entry> entries = take_all();
  std::vector<std::pair<std::shared_ptr<PendingAccess>, std::exception_ptr>> outcomes;
  const std::size_t ended = std::erase_if(entries, [&](Entry& entry) {
    std::exception_ptr error;
    bool over = true;
    try {
      over = entry.access->step();
      if (!over && !entry.finished && now > entry.deadline) {
        trace::print_history();
        error = entry.access->timeout_error();
        over = !entry.access->has_pending_get();
      }
    } catch (...) {
      error = std::current_exception();
      if (entry.access->has_pending_get()) comm::keep_forever(entry.access);
    }
    if ((over || error) && !std::exchange(entry.finished, true)) {
      outcomes.emplace_back(entry.access, error);
    }
    return over;
  });
  // Put the unfinished accesses back first, because a continuation may wait for one of them.
  if (!entries.empty()) {
    const std::lock_guard lock(mutex_);
    entries.insert(entries.end(), std::move_iterator(entries_.begin()),
                   std::move_iterator(entries_.end()));
    entries_.swap(entries);
  }
  for (const auto& [access, error] : outcomes) access->finish(error);
  count_ -= ended;
  return ended > 0;
}

void PendingAccesses::abandon(const std::exception_ptr& error) {
  for (const Entry& entry : take_all()) {
    if (entry.access->has_pending_get()) comm::keep_forever(entry.access);
    if (!entry.finished) entry.access->finish(error);
    --count_;
  }
}

}  // namespace cohort::detail::rpc
