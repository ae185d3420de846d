#pragma once

#include <mpi.h>

#include <cstddef>
#include <vector>

#include "comm/base/bytes.hpp"
#include "core/async/task.hpp"

namespace cohort::detail::comm {

/// The tags on a group's private communicator.
enum Tag : int { check_tag, data_tag, control_tag, packet_tag, first_message_tag };

/// A group's private communicator, as the algorithms see it.
struct Link {
  MPI_Comm comm = MPI_COMM_NULL;
  int rank = 0;
  int size = 1;
  std::size_t max_message_bytes = 0;
  int open_transfers = 0;
};

/// The MPI requests of messages that are in flight together, each split to fit MPI's `int` counts.
///
/// MPI cannot take a send back, so a transfer must finish: destroying an open one ends the job.
class RequestSet {
 public:
  explicit RequestSet(Link& link, int tag = data_tag) noexcept : link_(link), tag_(tag) {}
  RequestSet(const RequestSet&) = delete;
  RequestSet& operator=(const RequestSet&) = delete;
  ~RequestSet();

  void send(Bytes bytes, int peer);
  void receive(Bytes bytes, int peer);

  /// Runs of small pieces travel as one message, so these two match only each other.
  void send(IoVec pieces, int peer);
  void receive(IoVec pieces, int peer);

  /// A place for the request of another non-blocking MPI call.
  MPI_Request* add_request();

  /// Awaiting the result waits for everything added so far.
  auto finish() {
    return until([this] { return test(); });
  }

  /// Whether everything has finished.
  bool test();

 private:
  Link& link_;
  int tag_;
  std::vector<MPI_Request> requests_;
  std::size_t finished_ = 0;
};

}  // namespace cohort::detail::comm
