#include "comm/health/watchdog.hpp"

#include <algorithm>

#include "comm/base/wording.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::comm {

std::optional<AbortReason> Watchdog::check(std::string_view operation, int group_size,
                                           FailureDetector& detector, const Settings& settings) {
  if (!since_) since_ = Clock::now();
  const Clock::duration stalled = Clock::now() - *since_;
  if (const std::vector<int> gone = detector.departed(stalled); !gone.empty()) {
    return AbortReason{
        fmt::format("{}: {} of {} finished with the group and will never arrive. Every "
                    "rank must call the same collectives, the same number of times",
                    operation, in_words(gone), group_size),
        gone};
  }

  const bool overdue = stalled >= settings.timeout();
  if (!probing_) {
    if (!overdue && (warned_ || stalled < settings.warn_after())) return {};
    probe_ = {overdue, {}, false};
    probing_ = detector.probe(probe_);
  }
  if (!probing_->poll()) return {};
  std::exchange(probing_, std::nullopt)->await_resume();
  warned_ = true;
  if (!probe_.reports) return {};

  const std::string who = probe_.missing.empty()
                              ? std::string("the network, although every rank has arrived")
                              : fmt::format("{} of {}", in_words(probe_.missing), group_size);
  if (probe_.final) {
    return AbortReason{
        fmt::format("{}: timed out after {} waiting for {}. Check that every rank calls "
                    "it, or raise the timeout (COHORT_TIMEOUT)",
                    operation, in_words(settings.timeout()), who),
        probe_.missing};
  }
  warn(fmt::format("{} has been waiting {} for {}", operation, in_words(stalled), who));
  return {};
}

std::optional<AbortReason> check_message(Operation& operation, Clock::time_point stalled_since,
                                         FailureDetector& detector, const Settings& settings) {
  MessageState& state = operation.message;
  const bool awaited = operation.blocking || state.waiters.load(std::memory_order_acquire) != 0;
  if (!awaited && !state.asleep) return {};
  const auto now = Clock::now();
  if (!state.pending_since) state.pending_since = now;

  const Peer& peer = *operation.peer;
  const bool known = peer.rank >= 0;
  // A receive from any rank that nobody waits for may yet get a message from this one.
  const bool left = (known || awaited) && detector.has_left(peer.rank, now - *state.pending_since);
  if (left && !state.peer_left_at) state.peer_left_at = now;
  // Its last message may still be on the way.
  const bool gone = left && now - *state.peer_left_at > std::chrono::seconds(2);
  if (!awaited && !gone) return {};

  if (state.has_new_waiter.exchange(false) || !state.awaited_since) state.awaited_since = now;
  const Clock::duration stalled = now - std::max(*state.awaited_since, stalled_since);
  const bool overdue = stalled >= settings.timeout();
  if (!gone && !overdue && (state.warned || stalled < settings.warn_after())) return {};

  const std::vector<int> missing(known ? 1 : 0, peer.rank);
  const std::string who =
      fmt::format("{} with tag {}", known ? in_words(missing) : "any rank", peer.tag);
  if (gone) {
    state.has_no_sender = !awaited && state.cancellable;
    return AbortReason{fmt::format("{}: waiting for {}, but {} finished with the group",
                                   operation.name, who, known ? "it has" : "all the others have"),
                       missing};
  }
  if (overdue) {
    return AbortReason{
        fmt::format("{}: timed out after {} waiting for {}. Check that each send has a "
                    "receive with its tag, and that two ranks do not both send first",
                    operation.name, in_words(settings.timeout()), who),
        missing};
  }
  state.warned = true;
  warn(fmt::format("{} has been waiting {} for {}", operation.name, in_words(stalled), who));
  return {};
}

}  // namespace cohort::detail::comm
