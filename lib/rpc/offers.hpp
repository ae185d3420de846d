#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include <cohort/core/memory.hpp>
#include <cohort/serial/codec.hpp>

#include "comm/transport/mpi/transfer.hpp"

namespace cohort::detail::calls {

/// The large arrays of messages that this rank has sent. They stay where they are until the
/// receiver has made room and accepts them, and then MPI moves them straight there. So a callee
/// holds no memory for calls that it has not begun, and a caller can give up on one. Thread-safe.
class Offers {
 public:
  explicit Offers(const Link& link) noexcept : link_(link) {}

  /// `copies` and `owner` keep the arrays alive, or else the caller does until `reclaim`. Returns
  /// an id that is not 0.
  std::uint64_t add(std::span<const Payload> arrays, std::vector<Block> copies,
                    std::shared_ptr<const void> owner);

  void accept(std::uint64_t id, int receiver, int tag);

  /// For one that will never be accepted.
  void drop(std::uint64_t id);

  /// Returns once the caller's memory is free: after the transfer if that has begun, and otherwise
  /// after copying the arrays.
  void reclaim(std::uint64_t id);

  /// Returns whether any transfer finished.
  bool poll() { return !idle() && finish_transfers(); }

  /// Whether no transfer is under way.
  bool idle() const noexcept { return transfers_ == 0; }

 private:
  struct Offer {
    std::vector<Bytes> arrays;
    std::vector<Block> copies;
    std::shared_ptr<const void> owner;
    std::optional<Transfer> transfer;
  };
  using Map = std::map<std::uint64_t, Offer>;

  bool finish_transfers();

  std::atomic<std::size_t> transfers_ = 0;
  std::mutex mutex_;
  Link link_;
  Map waiting_;
  Map moving_;
  std::uint64_t last_id_ = 0;
};

}  // namespace cohort::detail::calls
