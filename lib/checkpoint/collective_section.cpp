#include "checkpoint/collective_section.hpp"

#include <array>
#include <cassert>

#include <cohort/comm/all_reduce.hpp>
#include <cohort/comm/broadcast.hpp>
#include <cohort/comm/objects.hpp>

#include "comm/internal.hpp"

namespace cohort::detail::checkpoint {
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

CollectiveSection::CollectiveSection(const Group& group, const char* operation)
    : group_(group),
      operation_(operation),
      interval_(std::min(channel_of(group).settings()->timeout(),
                         channel_of(group).settings()->warn_after()) /
                4),
      heartbeat_([this] {
        if (std::chrono::steady_clock::now() - last_round_ >= interval_)
          exchange_status({true, group_.size()});
      }) {}

CollectiveSection::RoundStatus CollectiveSection::exchange_status(RoundStatus own) {
  std::array<int, 2> least{own.busy ? 0 : 1, own.failed_rank};
  try {
    all_reduce(group_, least, ReduceOp::min);
  } catch (const TimeoutError& error) {
    throw TimeoutError(fmt::format("{}: {}", operation_, error.what()), error.missing_ranks());
  }
  last_round_ = std::chrono::steady_clock::now();
  return {least[0] == 0, least[1]};
}

void CollectiveSection::run(const std::function<void()>& work) {
  last_round_ = std::chrono::steady_clock::now();
  std::exception_ptr failure;
  try {
    in_context(operation_, work);
  } catch (...) {
    failure = std::current_exception();
  }
  RoundStatus all{true, 0};
  while (all.busy) all = exchange_status({false, failure ? group_.rank() : group_.size()});
  if (all.failed_rank == group_.size()) return;

  assert(all.failed_rank != group_.rank() || failure != nullptr);
  std::pair cause(is_io_error(failure), failure ? message_of(failure) : "");
  broadcast_object(group_, cause, all.failed_rank);
  const auto& [is_io_failure, message] = cause;
  // Every rank throws `IoError`, so that all take the same `catch`.
  if (is_io_failure) fail<IoError>("{} (on rank {})", message, all.failed_rank);
  if (failure) std::rethrow_exception(failure);
  throw RemoteError(fmt::format("{}: rank {} failed: {}", operation_, all.failed_rank, message),
                    all.failed_rank);
}

void CollectiveSection::run_on_root(const std::function<void()>& work) {
  run([&] {
    if (group_.rank() == 0) work();
  });
}

}  // namespace cohort::detail::checkpoint
