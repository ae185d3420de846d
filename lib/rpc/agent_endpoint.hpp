#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "comm/internal.hpp"
#include "rpc/message.hpp"

namespace cohort::detail::rpc {

/// An agent's own `Endpoint`, under a lock. Thread-safe, and never waits.
class AgentEndpoint {
 public:
  /// Collective over `channel`. `link` is a duplicate of its communicator.
  AgentEndpoint(comm::Channel& channel, const comm::Link& link, std::uint64_t id);

  /// Sends a message at once, except during a burst to that rank, where it waits for more or for
  /// `flush`. After `seal`, this drops all but control messages, and then returns false.
  bool send(int rank, const Header& header, std::span<const std::byte> list = {},
            std::span<const std::byte> stream = {});

  /// Sends what is queued, as far as there is room. Returns whether anything moved.
  bool flush();

  /// Adds the messages that have arrived to `messages`. Returns whether anything moved.
  bool receive(std::vector<Message>& messages, PollMode poll_mode);

  /// Drops all calls and replies from now on.
  void seal();

  /// Stops using the communicator. The caller must not hold `lock_mpi`.
  void close();

  /// These count apart: see `is_liveness`.
  std::uint64_t messages_sent() const noexcept { return messages_sent_; }
  std::uint64_t liveness_messages_sent() const noexcept { return liveness_messages_sent_; }

  /// For those members of `Endpoint` that need no lock.
  const comm::Endpoint& unlocked() const noexcept { return endpoint_; }

  /// Returns `use(endpoint)`.
  template <class Use>
  auto locked(Use use) const {
    const std::lock_guard lock(mutex_);
    return use(endpoint_);
  }

 private:
  mutable std::mutex mutex_;
  mutable comm::Endpoint endpoint_;
  std::atomic<std::uint64_t> messages_sent_ = 0;  ///< Written under the lock.
  std::atomic<std::uint64_t> liveness_messages_sent_ = 0;
  bool sealed_ = false;
  bool closed_ = false;
};

}  // namespace cohort::detail::rpc
