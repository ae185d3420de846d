#include "rpc/stall_detector.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

#include "comm/internal.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::rpc {

void StallDetector::start(Clock::time_point now, Clock::duration timeout) {
  timeout_ = timeout;
  interval_ =
      std::max<Clock::duration>(std::min(warn_after_, timeout) / 4, std::chrono::milliseconds(50));
  last_advance_ = now;
  next_probe_ = now + interval_;
}

void StallDetector::stop_probing() noexcept {
  is_probing_ = false;
  silence_.emplace();
  target_ = rank_;  // Stands for all, since it is unknown which rank is late.
  warned_of_rank_ = -1;
}

void StallDetector::on_status(RankStatus status) {
  const std::lock_guard lock(mutex_);
  received_status_ = std::move(status);
  has_message_ = true;
}

void StallDetector::on_stall(Stall stall) {
  const std::lock_guard lock(mutex_);
  received_stall_ = std::move(stall);
  has_message_ = true;
}

std::optional<int> StallDetector::advance(Clock::time_point now) {
  // While this thread ran a long handler, the answer may have lain unread.
  const auto elapsed = std::min(now - std::exchange(last_advance_, now), interval_);
  if (has_message_) {
    const std::lock_guard lock(mutex_);
    has_message_ = false;
    if (received_status_ && is_probing_) judge_status(*received_status_, now);
    received_status_.reset();
    if (!stall_) stall_ = received_stall_;
  }
  if (stall_) return {};
  if (silence_) {
    *silence_ += elapsed;
    judge_silence();
    return {};
  }
  if (now < next_probe_) return {};
  silence_.emplace();
  return target_;
}

// A polled rank cannot answer while it computes, so its silence proves nothing.
void StallDetector::judge_silence() {
  const auto describe = [this](Clock::duration time) {
    if (!is_probing_) {
      return fmt::format(
          "all calls have ended, but some rank has not confirmed that for {}. It is stopped or cut "
          "off",
          comm::in_words(time));
    }
    return fmt::format(
        "{} has shown no life for {}. {}", workers_.describe(target_), comm::in_words(time),
        workers_.is_polled(target_)
            ? "Its agent is polled, so it may only be computing; to limit the wait, give shutdown "
              "a timeout"
            : "It is stopped or cut off, or has not started its agent");
  };
  if (*silence_ >= timeout_ && !(is_probing_ && workers_.is_polled(target_))) {
    stall_ = Stall{describe(timeout_), is_probing_ ? std::vector{target_} : std::vector<int>()};
    found_here_ = is_probing_;  // Otherwise each rank finds it by itself.
  } else if (*silence_ >= warn_after_ && std::exchange(warned_of_rank_, target_) != target_) {
    warn("shutdown: " + describe(warn_after_));
  }
}

void StallDetector::judge_status(const RankStatus& status, Clock::time_point now) {
  assert(silence_);
  silence_.reset();
  if (status.idle < warn_after_) warned_of_deadlock_ = false;
  const auto limit = warned_of_deadlock_ ? timeout_ : std::min(warn_after_, timeout_);
  if (status.idle >= limit && !(status.in_shutdown && target_ < rank_)) {
    if (!status.obstacle.empty()) obstacles_[target_] = status.obstacle;
    target_ = below(target_);
    if (++idle_ranks_ < workers_.size()) return;
    if (limit == timeout_) {
      stall_ = describe_deadlock(limit);
      found_here_ = true;
    } else {
      warn("shutdown: " + describe_deadlock(limit).cause);
      warned_of_deadlock_ = true;
    }
  }
  idle_ranks_ = 0;
  obstacles_.clear();
  next_probe_ = now + interval_;
}

Stall StallDetector::describe_deadlock(Clock::duration idle) const {
  constexpr std::size_t most_shown = 4;
  Stall stall{
      fmt::format("every rank is waiting, and nothing has moved for {}", comm::in_words(idle)), {}};
  for (const auto& [rank, obstacle] : obstacles_) {
    stall.ranks.push_back(rank);
    if (stall.ranks.size() <= most_shown)
      stall.cause += fmt::format("; {} {}", workers_.describe(rank), obstacle);
  }
  if (stall.ranks.size() > most_shown)
    stall.cause += fmt::format("; and {} more", stall.ranks.size() - most_shown);
  return stall;
}

}  // namespace cohort::detail::rpc
