#include "comm/health/watchdog.hpp"

#include "comm/base/wording.hpp"
#include "core/error/report.hpp"

namespace cohort::detail {

std::optional<Verdict> Watchdog::check(std::string_view operation, int group_size,
                                       Attendance& attendance, const Settings& settings) {
  if (const std::vector<int> gone = attendance.departed(); !gone.empty()) {
    return Verdict{fmt::format("{}: {} of {} finished with the group and will never arrive. Every "
                               "rank must call the same collectives, the same number of times",
                               operation, in_words(gone), group_size),
                   gone};
  }

  if (!since_) since_ = Clock::now();
  const Clock::duration stalled = Clock::now() - *since_;
  const bool overdue = stalled >= settings.timeout();
  if (!calling_) {
    if (!overdue && (warned_ || stalled < settings.warn_after())) return {};
    roll_ = {overdue, {}, false};
    calling_ = attendance.call_roll(roll_);
  }
  if (!calling_->poll()) return {};
  std::exchange(calling_, std::nullopt)->await_resume();
  warned_ = true;
  if (!roll_.speaker) return {};

  const std::string who = roll_.missing.empty()
                              ? std::string("the network, although every rank has arrived")
                              : fmt::format("{} of {}", in_words(roll_.missing), group_size);
  if (roll_.final) {
    return Verdict{fmt::format("{}: timed out after {} waiting for {}. Check that every rank calls "
                               "it, or raise the timeout (COHORT_TIMEOUT)",
                               operation, in_words(settings.timeout()), who),
                   roll_.missing};
  }
  warn(fmt::format("{} has been waiting {} for {}", operation, in_words(stalled), who));
  return {};
}

std::optional<Verdict> check_peer(std::string_view operation, Peer& peer, Attendance& attendance,
                                  const Settings& settings) {
  const auto now = Clock::now();
  if (!peer.stalled_since) peer.stalled_since = now;
  const Clock::duration stalled = now - *peer.stalled_since;
  const bool known = peer.rank >= 0;
  if (known && stalled > std::chrono::seconds(1)) attendance.follow(peer.rank);
  // Its last message may still be on the way.
  const bool left = known && attendance.has_left(peer.rank);
  if (left && !peer.seen_leaving) peer.seen_leaving = now;
  const bool gone = left && now - *peer.seen_leaving > std::chrono::seconds(2);
  const bool overdue = stalled >= settings.timeout();
  if (!gone && !overdue && (peer.warned || stalled < settings.warn_after())) return {};

  const std::vector<int> missing(known ? 1 : 0, peer.rank);
  const std::string who =
      fmt::format("{} with tag {}", known ? in_words(missing) : "any rank", peer.tag);
  if (gone) {
    return Verdict{
        fmt::format("{}: waiting for {}, but it has finished with the group", operation, who),
        missing};
  }
  if (overdue) {
    return Verdict{fmt::format("{}: timed out after {} waiting for {}. Check that each send has a "
                               "receive with its tag, and that two ranks do not both send first",
                               operation, in_words(settings.timeout()), who),
                   missing};
  }
  peer.warned = true;
  warn(fmt::format("{} has been waiting {} for {}", operation, in_words(stalled), who));
  return {};
}

}  // namespace cohort::detail
