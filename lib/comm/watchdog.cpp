#include "comm/watchdog.hpp"

#include "comm/wording.hpp"
#include "core/report.hpp"

namespace cohort::detail {

Clock::duration Watchdog::stalled_for() {
  const auto now = Clock::now();
  if (!since_) since_ = now;
  return now - *since_;
}

std::optional<Verdict> Watchdog::check(std::string_view operation, int group_size,
                                       Attendance& attendance, const Settings& settings) {
  if (const std::vector<int> gone = attendance.departed(); !gone.empty()) {
    return Verdict{fmt::format("{}: {} of {} finished with the group and will never arrive. Every "
                               "rank must call the same collectives, the same number of times",
                               operation, in_words(gone), group_size),
                   gone};
  }

  const Clock::duration stalled = stalled_for();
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

}  // namespace cohort::detail
