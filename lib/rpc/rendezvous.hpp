#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include <cohort/core/memory.hpp>
#include <cohort/serial/codec.hpp>

#include "comm/internal.hpp"
#include "core/error/namespaces.hpp"

namespace cohort::detail::rpc {

/// The large arrays of messages that this rank has sent. They stay where they are until the
/// receiver has made room and says that it is clear to send, and then MPI moves them straight
/// there. So a callee holds no memory for calls that it has not begun, and a caller can give up on
/// one. Thread-safe.
class RendezvousTable {
 public:
  explicit RendezvousTable(const comm::Link& link) noexcept : link_(link) {}

  /// `copies` and `owner` keep the arrays alive, or else the caller does until `try_release`.
  /// Returns an id that is not 0. `caller` is set if the message is a reply.
  std::uint64_t add(std::span<const Payload> arrays, std::vector<Block> copies,
                    std::shared_ptr<const void> owner, std::optional<int> caller);

  /// Call it when the receiver's clear to send arrives.
  void start_transfer(std::uint64_t id, int receiver, int tag);

  /// Frees the arrays of a message that was declined or never sent.
  void cancel(std::uint64_t id);

  /// Stops using the caller's memory, by copying the arrays if their transfer has not begun.
  /// Returns false while it is under way.
  bool try_release(std::uint64_t id);

  /// Returns whether any transfer finished.
  bool poll() { return !idle() && finish_transfers(); }

  /// Whether no transfer is under way.
  bool idle() const noexcept { return transfers_ == 0; }

  /// The bytes that are held for replies: to all callers, which needs no lock, or to one.
  std::size_t reply_bytes() const noexcept { return reply_bytes_.load(std::memory_order_relaxed); }
  std::size_t reply_bytes(int caller);

 private:
  struct Entry {
    std::vector<comm::Bytes> arrays;
    std::vector<Block> copies;
    std::shared_ptr<const void> owner;
    std::optional<comm::RequestSet> transfer;
    std::optional<int> caller;
  };
  using Map = std::map<std::uint64_t, Entry>;

  bool finish_transfers();
  void count_reply(const Entry& entry, int sign);

  std::atomic<std::size_t> transfers_ = 0;
  std::atomic<std::size_t> reply_bytes_ = 0;
  std::mutex mutex_;
  std::map<int, std::size_t> reply_bytes_by_caller_;
  comm::Link link_;
  Map waiting_;  ///< For the receiver's answer.
  Map sending_;
  std::uint64_t last_id_ = 0;
};

}  // namespace cohort::detail::rpc
