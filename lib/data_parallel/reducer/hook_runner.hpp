#pragma once

#include <exception>
#include <memory>
#include <vector>

#include <cohort/data_parallel/communication_hook.hpp>

namespace cohort::detail::data_parallel {

/// Calls a communication hook on a round's buckets, and brings the ranks back in step if it fails.
///
/// A hook that throws leaves other ranks in collectives that this rank will never start, and nobody
/// knows how many. So every rank ends each round with a *fence*, an empty collective that it
/// repeats until all ranks are in one. Any other collective that a fence is paired with fails its
/// check, and so ends.
class HookRunner {
 public:
  /// Collective.
  HookRunner(const Group& group, CommunicationHook hook);

  /// Calls the hook, unless the round has ended. An exception ends the round.
  void run(std::size_t index, const View& values);

  /// Ends the round, unless it has ended, without waiting. `cause` may be null.
  void end_round(const std::exception_ptr& cause);

  /// Waits for a round that has ended. Returns an error that only this rank may know of, if any.
  std::exception_ptr await_own_error() const;

  /// Hands over all that the round has started, errors included, so that the next may begin.
  std::vector<Future<void>> release();

  const Group& group() const noexcept { return group_; }

 private:
  Group group_;
  CommunicationHook hook_;
  std::vector<Future<void>> futures_;
  /// Once the round is over: whether a fence met a collective, so that all ranks have an error.
  std::shared_ptr<bool> cut_short_;
  bool ended_ = false;
};

}  // namespace cohort::detail::data_parallel
