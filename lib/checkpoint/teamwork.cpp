#include "checkpoint/teamwork.hpp"

#include <array>

#include <cohort/comm/all_reduce.hpp>
#include <cohort/comm/broadcast.hpp>
#include <cohort/comm/objects.hpp>

#include "comm/internal.hpp"

namespace cohort::detail {
namespace {

bool is_io_error(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
  } catch (const IoError&) {
    return true;
  } catch (...) {
    return false;
  }
  return false;
}

}  // namespace

Teamwork::Teamwork(const Group& group, const char* operation)
    : group_(group),
      operation_(operation),
      interval_(std::min(group.channel().settings()->timeout(),
                         group.channel().settings()->warn_after()) /
                4),
      tick_([this] {
        if (Clock::now() - last_met_ >= interval_) meet({true, group_.size()});
      }) {}

Teamwork::Standing Teamwork::meet(Standing own) {
  std::array<int, 2> least{own.busy ? 0 : 1, own.culprit};
  try {
    all_reduce(group_, least, ReduceOp::min);
  } catch (const TimeoutError& error) {
    throw TimeoutError(fmt::format("{}: {}", operation_, error.what()), error.missing_ranks());
  }
  last_met_ = Clock::now();
  return {least[0] == 0, least[1]};
}

void Teamwork::run(const std::function<void()>& work) {
  last_met_ = Clock::now();
  std::exception_ptr failure;
  try {
    in_context(operation_, work);
  } catch (...) {
    failure = std::current_exception();
  }
  Standing all{true, 0};
  while (all.busy) all = meet({false, failure ? group_.rank() : group_.size()});
  if (all.culprit == group_.size()) return;

  std::pair cause(is_io_error(failure), failure ? message_of(failure) : "");
  broadcast_object(group_, cause, all.culprit);
  const auto& [by_file, message] = cause;
  // One type everywhere, so that all ranks take the same `catch`.
  if (by_file) fail<IoError>("{} (on rank {})", message, all.culprit);
  if (failure) std::rethrow_exception(failure);
  throw RemoteError(fmt::format("{}: rank {} failed: {}", operation_, all.culprit, message),
                    all.culprit);
}

void Teamwork::run_on_root(const std::function<void()>& work) {
  run([&] {
    if (group_.rank() == 0) work();
  });
}

}  // namespace cohort::detail
