#pragma once

#include <array>
#include <vector>

#include <cohort/core/memory.hpp>

#include "comm/base/backend.hpp"
#include "comm/transport/mpi/network.hpp"

namespace cohort::detail {

/// Merges ballots across hosts: within each host, then between leaders by recursive doubling, and
/// back. The pattern and the receive size never depend on the operation, so ranks that disagree
/// still meet. MPI sees only this object's buffers, which lets a vote be abandoned.
class NetworkVote {
 public:
  explicit NetworkVote(Network& network);
  NetworkVote(const NetworkVote&) = delete;
  NetworkVote& operator=(const NetworkVote&) = delete;
  ~NetworkVote();

  RiderLimits rider_limits() const noexcept;
  Task agree(Ballot& ballot, const Rider& rider);
  Bytes payload_of(int rank);

 private:
  /// A ballot and its payload: one reduced array, or a record for each rank that sent something.
  class Message {
   public:
    explicit Message(std::size_t capacity);

    Ballot& ballot() const noexcept;
    Bytes payload() const noexcept;
    Bytes wire() const noexcept;
    const Block& block() const noexcept { return block_; }

    void resize(std::size_t payload_bytes) const noexcept;
    void add_record(int rank, const Cargo& payload) const noexcept;
    void merge(const Message& other, const Reduction* reduction, bool other_is_first) const;

   private:
    Block block_;
  };

  void collect_host(const Ballot& ballot, const Rider& rider);
  Task merge_leaders(const Reduction* reduction);
  Task spread_in_host();
  void start(int send_to, int receive_from);
  bool finished();

  Network& network_;
  Message own_;
  Message incoming_;
  std::array<MPI_Request, 2> requests_{MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  std::vector<Bytes> payloads_;  ///< By rank; filled when first asked for.
};

}  // namespace cohort::detail
