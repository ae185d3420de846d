#pragma once

#include <memory>
#include <thread>
#include <vector>

#include "comm/base/settings.hpp"
#include "comm/transport/nccl/communicator.hpp"

namespace cohort::detail::comm {

/// Destroys the communicators that nobody holds any more. That can wait for other ranks, which drop
/// theirs in any order, so each has a thread of its own. Not thread-safe, and nothing here blocks.
class Teardown {
 public:
  void add(const std::shared_ptr<NcclCommunicator>& communicator);

  /// Notes a group that uses a communicator. `may_exit` goes by the longest of their timeouts.
  void note_user(const std::shared_ptr<Settings>& settings) noexcept;

  /// Starts to destroy the communicators that have been dropped, and forgets those that are gone.
  void advance();

  /// Whether a rank that has `waited` at its end may exit: once no communicator is being destroyed,
  /// or after the timeout.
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

}  // namespace cohort::detail::comm
