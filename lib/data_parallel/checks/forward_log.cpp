#include "data_parallel/checks/forward_log.hpp"

#include <algorithm>

#include "core/os/hash.hpp"

namespace cohort::detail::data_parallel {

ForwardLog::Forward::Forward(std::shared_ptr<ForwardLog> log, Source source, bool training)
    : log_(std::move(log)), began_(log_->collectives_.count()), training_(training) {
  const std::lock_guard lock(log_->mutex_);
  number_ = ++log_->passes_;
  log_->latest_began_ = began_;
  log_->unused_[{number_, false}] = {began_, training,
                                     source == Source::track ? Output::tracked : Output::alive};
}

ForwardLog::Forward::~Forward() {
  const std::lock_guard lock(log_->mutex_);
  const auto entry = log_->unused_.find({number_, false});
  if (entry == log_->unused_.end()) return;
  if (std::uncaught_exceptions() > exceptions_) {
    log_->unused_.erase(entry);
    log_->add_exception(training_);
  } else {
    entry->second.output = Output::dropped;
  }
}

void ForwardLog::Forward::note_used() {
  const std::lock_guard lock(log_->mutex_);
  log_->unused_.erase({number_, false});
  log_->latest_used_began_ = std::max(log_->latest_used_began_.value_or(began_), began_);
  log_->trains_in_evaluation_mode_ = !training_;
}

void ForwardLog::Forward::replace_previous() {
  const std::lock_guard lock(log_->mutex_);
  log_->unused_.erase({number_ - 1, false});
}

bool ForwardLog::counts(const Entry& entry) const {
  return entry.output != Output::tracked && (entry.training || trains_in_evaluation_mode_);
}

void ForwardLog::add_exception(bool training) {
  Entry& entry = unused_[{passes_, true}];
  entry = {latest_began_, entry.training || training, Output::thrown};
}

ForwardSummary ForwardLog::summary() const {
  const std::int64_t now = collectives_.count();
  const std::lock_guard lock(mutex_);
  ForwardSummary summary{.used_age = now - latest_used_began_.value_or(now),
                         .accumulates = accumulates_};
  for (const auto& [key, entry] : unused_) {
    if (!counts(entry)) continue;
    const std::int64_t age = now - entry.began;
    if (age == summary.used_age && entry.output != Output::alive) ++summary.lost;
    if (std::exchange(summary.unused_age, age) != age) summary.unused = age;
    summary.unused = Hash().add(summary.unused, entry.output == Output::thrown).non_negative();
  }
  return summary;
}

bool ForwardLog::has_thrown() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(unused_, [&](const auto& item) {
    return item.second.output == Output::thrown && counts(item.second);
  });
}

void ForwardLog::note_accumulation() {
  const std::lock_guard lock(mutex_);
  accumulates_ = true;
}

void ForwardLog::note_failed_backward() {
  const std::lock_guard lock(mutex_);
  add_exception(/*training=*/true);
}

void ForwardLog::note_empty_backward() {
  const std::lock_guard lock(mutex_);
  // The empty pass may have had a forward pass of its own.
  if (unused_.erase({passes_, true}) == 0) unused_.erase({passes_ - 1, true});
}

void ForwardLog::note_failed_step() {
  const std::lock_guard lock(mutex_);
  unused_.erase({passes_, true});
}

bool ForwardLog::take_skipped_step(const ForwardSummary& theirs) {
  const std::int64_t began = collectives_.count() - theirs.used_age;
  const std::lock_guard lock(mutex_);
  // With accumulation, the exception may have cost only a micro-batch of the others' step.
  if (accumulates_ || theirs.accumulates) return false;
  std::int64_t lost = 0;
  for (auto item = unused_.begin(); item != unused_.end(); ++item) {
    const Entry& entry = item->second;
    if (!counts(entry) || entry.began != began || entry.output == Output::alive) continue;
    if (lost++ < theirs.lost) continue;
    if (entry.output != Output::thrown) return false;
    unused_.erase(unused_.begin(), std::next(item));
    return true;
  }
  return false;
}

void ForwardLog::reset() {
  const std::lock_guard lock(mutex_);
  unused_.clear();
  latest_used_began_.reset();
}

}  // namespace cohort::detail::data_parallel
