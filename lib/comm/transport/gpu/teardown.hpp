#pragma once

#include <memory>
#include <thread>
#include <vector>

#include "comm/base/settings.hpp"
#include "comm/transport/nccl/communicator.hpp"

namespace cohort::detail {

/// Destroys the communicators that nobody holds any more. That can wait for other ranks, which drop
/// theirs in any order, so each has a thread of its own. Not thread-safe, and nothing here blocks.
class Teardown {
 public:
  void add(const std::shared_ptr<NcclCommunicator>& communicator);

  /// The timeout at the rank's end is the longest of those who have used any communicator.
  void note_user(const std::shared_ptr<Settings>& settings) noexcept;

  /// Starts on those that have been dropped, and forgets those that are done.
  void advance();

  /// For a rank that has waited so long at its end: whether it may go. It may once none is under
  /// way, or after the timeout.
  bool may_exit(Clock::duration waited);

 private:
  struct Entry {
    std::shared_ptr<NcclCommunicator> communicator;  ///< Null once its thread has it.
    std::weak_ptr<NcclCommunicator> alive;
    std::thread thread{};
  };

  std::vector<Entry> entries_;
  std::shared_ptr<Settings> settings_;
  bool warned_ = false;
};

}  // namespace cohort::detail
