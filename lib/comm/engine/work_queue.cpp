#include "comm/engine/work_queue.hpp"

#include "core/error/report.hpp"
#include "core/trace/history.hpp"

namespace cohort::detail::comm {
namespace {

/// Cheaper than an atomic addition, for a counter that others only read without the lock.
void add_under_lock(std::atomic<int>& counter, int amount) noexcept {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

[[gnu::cold]] void describe_start(Operation& operation, int label) noexcept {
  if (!operation.blocking) {
    operation.span =
        trace::Span(trace_kind_of(operation), operation.name, trace::SpanNesting::apart);
  }
  operation.span.describe([&](trace::Details& details) {
    details.group = label;
    if (operation.peer) {
      details.peer = operation.peer->rank;
      details.tag = operation.peer->tag;
    } else {
      details.sequence = operation.sequence;
    }
  });
}

}  // namespace

std::exception_ptr broken_group_error(const Operation& operation, const AbortReason& reason) {
  const bool its_own = reason.message.starts_with(fmt::format("{}:", operation.name));
  return std::make_exception_ptr(TimeoutError(
      its_own ? reason.message
              : fmt::format("{}: the group was broken by {}", operation.name, reason.message),
      reason.missing));
}

void WorkQueue::push(Operation& operation) {
  if (operation.peer) {
    messages_.add(operation);
    operation.history_index =
        trace::group_history.begin(trace::SpanKind::message, operation.name, operation.peer->rank,
                                   operation.peer->tag, label_);
  } else {
    collectives_.push(operation);
    operation.sequence = ++collectives_issued_;
    operation.history_index = trace::group_history.begin(
        trace::SpanKind::collective, operation.name, -1, operation.sequence, label_);
  }
  add_under_lock(pending_, 1);
  if (operation.background) ++background_;
}

void WorkQueue::mark_started(Operation& operation) const noexcept {
  assert(!operation.started);
  operation.started = true;
  if (trace::is_on()) [[unlikely]]
    describe_start(operation, label_);
}

Operation* WorkQueue::any_unfinished() const noexcept {
  return collective() != nullptr || messages_.empty() ? collective() : messages_.all().front();
}

void WorkQueue::finish(Operation& operation, std::exception_ptr error) {
  operation.task = {};
  const auto outcome = error ? trace::Event::Outcome::failed : trace::Event::Outcome::done;
  trace::group_history.finish(operation.history_index, outcome);
  if (operation.span && !operation.blocking) operation.span.end(outcome);
  operation.error = std::move(error);
  finished_.push(operation);
}

void WorkQueue::fail_all(const AbortReason& reason) {
  while (const Operation* const operation = collective()) {
    finish_collective(broken_group_error(*operation, reason));
  }
  for (Operation* const message : messages_.take_all()) {
    finish(*message, broken_group_error(*message, reason));
  }
}

// One at a time, leaving the rest where a poll finds them: a continuation may wait for the next.
void WorkQueue::complete_finished(std::unique_lock<std::mutex> lock) noexcept {
  assert(lock.owns_lock());
  if (current_fiber() != nullptr) return;  // Others' continuations must not run inside a handler.
  while (has_finished()) {
    Operation& operation = finished_.pop();
    const bool last = !has_finished();
    assert(has_pending());
    add_under_lock(pending_, -1);
    if (operation.background) --background_;
    lock.unlock();
    operation.complete();
    if (last) return;
    lock.lock();
  }
}

}  // namespace cohort::detail::comm
