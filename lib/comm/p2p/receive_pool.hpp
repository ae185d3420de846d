#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "comm/transport/mpi/transfer.hpp"
#include "core/async/progress.hpp"

namespace cohort::detail::comm {

using SharedBytes = std::shared_ptr<std::byte[]>;  // NOLINT(modernize-avoid-c-arrays)

/// Uninitialised, and aligned as by `malloc`.
SharedBytes allocate_bytes(std::size_t size);

/// Bytes that have come from another rank.
struct ReceivedBytes {
  int source = -1;
  Bytes bytes;
  SharedBytes memory;  ///< Holds `bytes`, and maybe more.
};

/// The start of each packet that MPI carries.
struct PacketHeader {
  /// Identifies a stray packet of a freed communicator whose context MPI has reused.
  std::uint64_t endpoint_id;
  /// Counts the packets from one rank to another, since their receives may end in any order.
  std::uint64_t sequence;
};

/// The MPI receives of an endpoint. They are posted ahead, because a network card has little room
/// for messages that nobody expects. Nothing is posted or allocated until a first packet has come.
class ReceivePool {
 public:
  /// `packet_bytes` is the most that follows a `PacketHeader`.
  ReceivePool(const Link& link, std::uint64_t endpoint_id, std::size_t packet_bytes);
  ReceivePool(const ReceivePool&) = delete;
  ReceivePool& operator=(const ReceivePool&) = delete;
  ~ReceivePool();

  /// Adds the packets that have arrived to `packets`, in each sender's order and without headers.
  void poll(PollMode poll_mode, std::vector<ReceivedBytes>& packets);

  /// Withdraws the receives. No poll may follow.
  void cancel() noexcept;

 private:
  void probe();
  void post(std::size_t slot, int source);
  void take(std::size_t slot, const MPI_Status& status, std::vector<ReceivedBytes>& packets);

  MPI_Comm comm_;
  std::uint64_t endpoint_id_;
  std::size_t buffer_bytes_;
  int ranks_;
  std::size_t kept_posted_ = 0;  ///< Slots beyond these serve one packet each.

  // By slot.
  std::vector<MPI_Request> requests_;
  std::vector<SharedBytes> buffers_;

  // For `MPI_Testsome`.
  std::vector<int> completed_;
  std::vector<MPI_Status> statuses_;

  std::vector<std::uint64_t> next_sequence_;  ///< By source.
  std::map<std::pair<int, std::uint64_t>, ReceivedBytes> out_of_order_;
};

}  // namespace cohort::detail::comm
