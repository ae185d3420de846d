#pragma once

#include <array>
#include <vector>

#include <cohort/core/memory.hpp>

#include "comm/base/backend.hpp"
#include "comm/transport/mpi/network.hpp"

namespace cohort::detail::comm {

/// Merges check records across hosts: within each host, then between leaders by recursive doubling,
/// and back. The pattern and the receive size never depend on the operation, so ranks that disagree
/// still meet. MPI sees only this object's buffers, which lets a check be abandoned.
class NetworkCheck {
 public:
  explicit NetworkCheck(Network& network);
  NetworkCheck(const NetworkCheck&) = delete;
  NetworkCheck& operator=(const NetworkCheck&) = delete;
  ~NetworkCheck();

  InlineLimits inline_limits() const noexcept;
  Task exchange_records(CheckRecord& record, const InlinePayload& inline_payload);
  Bytes payload_of(int rank);

 private:
  /// A check record and its payload: one reduced array, or a header and bytes for each rank that
  /// sent something.
  class Message {
   public:
    explicit Message(std::size_t capacity);

    CheckRecord& record() const noexcept;
    Bytes payload() const noexcept;
    Bytes wire() const noexcept;
    const Block& block() const noexcept { return block_; }

    void resize(std::size_t payload_bytes) const noexcept;
    void add_payload(int rank, const TwoPartSpan& payload) const noexcept;
    void merge(const Message& other, const Reduction* reduction, bool other_is_first) const;

   private:
    Block block_;
  };

  void collect_host(const CheckRecord& record, const InlinePayload& inline_payload);
  Task merge_leaders(const Reduction* reduction);
  Task spread_in_host();
  void start(int send_to, int receive_from);

  Network& network_;
  Message own_;
  Message incoming_;
  std::array<MPI_Request, 2> requests_{MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  std::vector<Bytes> payloads_;  ///< By rank; filled when first asked for.
};

}  // namespace cohort::detail::comm
