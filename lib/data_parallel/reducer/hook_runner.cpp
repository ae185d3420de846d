#include "data_parallel/reducer/hook_runner.hpp"

#include "comm/internal.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::data_parallel {
namespace {

using Outcome = std::shared_ptr<ValueState<void>>;

using Flag = std::shared_ptr<bool>;

/// A check with no data. If all ranks are in a fence, it sets `cut_short` on all to whether it was
/// set on any.
Task fence_task(comm::Channel& channel, comm::Name name, const std::string& description,
                const Flag& cut_short) {
  comm::CollectiveCheck check(channel, name);
  check.record.rank_sum = *cut_short ? 1 : 0;
  co_await check.compare([&] { return description; });
  *cut_short = check.record.rank_sum != 0;
}

std::exception_ptr error_of(const Future<void>& future) {
  try {
    future.wait();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

/// Repeats the fence until all ranks are in one. It does so from a continuation, so that the other
/// ranks go on whatever this one waits for. `outcome` gets the first error.
void fence(const Group& group, const std::string& description, const Outcome& outcome,
           const Flag& cut_short, const std::exception_ptr& first_error) {
  const auto operation =
      comm::AsyncOperation<void>::make(group, "the end of the communication hook");
  Future<void> attempt;
  try {
    attempt = operation->start(&fence_task, description, cut_short);
  } catch (...) {
    return outcome->finish(std::current_exception());
  }
  operation->on_done([=] {
    const std::exception_ptr error = error_of(attempt);
    if (!error || !comm::is_check_failure(error))
      return outcome->finish(error ? error : first_error);
    *cut_short = true;
    fence(group, description, outcome, cut_short, first_error ? first_error : error);
  });
}

}  // namespace

HookRunner::HookRunner(const Group& group, CommunicationHook hook)
    : group_(group.duplicate()), hook_(std::move(hook)) {}

void HookRunner::run(std::size_t index, const View& values) {
  if (ended_) return;
  const trace::Span span(trace::SpanKind::training, "communication hook");
  span.describe([&](trace::Details& details) { details.bucket = static_cast<int>(index); });
  try {
    futures_.push_back(hook_({group_, index, values}));
  } catch (...) {
    const auto failed = std::make_shared<ValueState<void>>();
    failed->finish(std::current_exception());
    futures_.emplace_back(failed);
    end_round(std::current_exception());
  }
}

void HookRunner::end_round(const std::exception_ptr& cause) {
  if (std::exchange(ended_, true)) return;
  const auto outcome = std::make_shared<ValueState<void>>();
  futures_.emplace_back(outcome);
  cut_short_ = std::make_shared<bool>(false);
  fence(group_, cause ? "after an error: " + message_of(cause) : "", outcome, cut_short_, nullptr);
}

std::exception_ptr HookRunner::await_own_error() const {
  std::exception_ptr first;
  std::exception_ptr first_unshared;
  for (const Future<void>& future : futures_) {
    const std::exception_ptr error = error_of(future);
    if (!first) first = error;
    if (error && !first_unshared && !comm::is_check_failure(error)) first_unshared = error;
  }
  // Only a fence that met a collective shows that all ranks have a failed check. The error's type
  // does not, since a receive throws the same types.
  return *cut_short_ ? first_unshared : first;
}

std::vector<Future<void>> HookRunner::release() {
  ended_ = false;
  return std::exchange(futures_, {});
}

}  // namespace cohort::detail::data_parallel
