#include "data_parallel/hook_runner.hpp"

#include "comm/launch.hpp"
#include "core/report.hpp"

namespace cohort::detail {
namespace {

using Outcome = std::shared_ptr<ValueState<void>>;

Task fence_task(Channel& channel, Name name, const std::string& description) {
  Call call(channel, name);
  co_await call.agree([&] { return description; });
}

std::exception_ptr error_of(const Future<void>& future) {
  try {
    future.wait();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

/// Whether all ranks of a collective get this error together, and can go on.
bool is_shared(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const MismatchError&) {
    return true;
  } catch (const RemoteError&) {
    return true;
  } catch (...) {
    return false;
  }
}

/// Repeats from a continuation, so that the other ranks get their answers whatever this one waits
/// for. `outcome` gets the first error.
void fence(const Group& group, const std::string& description, const Outcome& outcome,
           const std::exception_ptr& first_error) {
  const auto operation = AsyncOperation<void>::make(group, "the end of the communication hook");
  Future<void> attempt;
  try {
    attempt = operation->start(&fence_task, description);
  } catch (...) {
    return outcome->finish(std::current_exception());
  }
  operation->on_done([=] {
    const std::exception_ptr error = error_of(attempt);
    if (!error || !is_shared(error)) return outcome->finish(error ? error : first_error);
    fence(group, description, outcome, first_error ? first_error : error);
  });
}

}  // namespace

HookRunner::HookRunner(const Group& group, CommunicationHook hook)
    : group_(group.duplicate()), hook_(std::move(hook)) {}

void HookRunner::run(std::size_t index, const View& values) {
  if (ended_) return;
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
  fence(group_, cause ? "after an error: " + message_of(cause) : "", outcome, nullptr);
}

std::exception_ptr HookRunner::await_own_error() const {
  std::exception_ptr first;
  for (const Future<void>& future : futures_) {
    const std::exception_ptr error = error_of(future);
    if (error && !first && !is_shared(error)) first = error;
  }
  return first;
}

std::vector<Future<void>> HookRunner::release() {
  ended_ = false;
  return std::exchange(futures_, {});
}

}  // namespace cohort::detail
