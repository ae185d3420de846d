#include "comm/mpi/transfer.hpp"

#include "comm/mpi/process.hpp"

namespace cohort::detail {

Transfer::~Transfer() {
  if (!requests_.empty()) {
    abort_job("an operation failed while MPI was using its buffers, so the job cannot go on");
  }
}

MPI_Request* Transfer::add_request() {
  if (requests_.empty()) ++link_.open_transfers;
  return &requests_.emplace_back(MPI_REQUEST_NULL);
}

void Transfer::send(Bytes bytes, int peer) {
  for (std::size_t at = 0; at < bytes.size(); at += link_.max_message_bytes) {
    const Bytes part = clip(bytes, at, link_.max_message_bytes);
    check_mpi(MPI_Isend(part.data(), static_cast<int>(part.size()), MPI_BYTE, peer, tag_,
                        link_.comm, add_request()),
              "MPI_Isend");
  }
}

void Transfer::receive(Bytes bytes, int peer) {
  for (std::size_t at = 0; at < bytes.size(); at += link_.max_message_bytes) {
    const Bytes part = clip(bytes, at, link_.max_message_bytes);
    check_mpi(MPI_Irecv(part.data(), static_cast<int>(part.size()), MPI_BYTE, peer, tag_,
                        link_.comm, add_request()),
              "MPI_Irecv");
  }
}

void Transfer::send(Pieces pieces, int peer) {
  for (const Bytes piece : pieces) send(piece, peer);
}

void Transfer::receive(Pieces pieces, int peer) {
  for (const Bytes piece : pieces) receive(piece, peer);
}

bool Transfer::test() {
  if (requests_.empty()) return true;
  // One at a time, so that a poll's cost does not grow with the number of requests.
  for (; finished_ < requests_.size(); ++finished_) {
    int done = 0;
    check_mpi(MPI_Test(&requests_[finished_], &done, MPI_STATUS_IGNORE), "MPI_Test");
    if (done == 0) return false;
    Task::note_progress();
  }
  requests_.clear();
  finished_ = 0;
  --link_.open_transfers;
  return true;
}

}  // namespace cohort::detail
