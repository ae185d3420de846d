#include "comm/transport/mpi/transfer.hpp"

#include <cassert>

#include "comm/transport/mpi/process.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::comm {
namespace {

// Larger pieces go alone, which lets MPI move them without a copy.
constexpr std::size_t small_piece = 16 << 10;
constexpr std::size_t most_indexed_bytes = 256 << 10;

/// Owns the datatype of some pieces, at their absolute addresses. MPI keeps it while it is in use.
class IndexedDatatype {
 public:
  explicit IndexedDatatype(IoVec pieces) {
    std::vector<int> sizes;
    std::vector<MPI_Aint> addresses;
    const std::byte* end = nullptr;
    for (const Bytes piece : pieces) {
      if (piece.empty()) continue;
      if (std::exchange(end, piece.data() + piece.size()) != piece.data()) {
        sizes.push_back(0);
        check_mpi(MPI_Get_address(piece.data(), &addresses.emplace_back()), "MPI_Get_address");
      }
      sizes.back() += static_cast<int>(piece.size());
    }
    check_mpi(MPI_Type_create_hindexed(static_cast<int>(sizes.size()), sizes.data(),
                                       addresses.data(), MPI_BYTE, &type_),
              "MPI_Type_create_hindexed");
    check_mpi(MPI_Type_commit(&type_), "MPI_Type_commit");
  }
  IndexedDatatype(const IndexedDatatype&) = delete;
  IndexedDatatype& operator=(const IndexedDatatype&) = delete;
  ~IndexedDatatype() {
    if (MPI_Type_free(&type_) != MPI_SUCCESS) warn("MPI_Type_free failed");
  }

  MPI_Datatype type() const noexcept { return type_; }

 private:
  MPI_Datatype type_ = MPI_DATATYPE_NULL;
};

/// Passes on each piece that goes alone, and each run of pieces that shares a datatype. It looks
/// only at the sizes of the pieces that are not empty, so both ends make the same messages.
template <class Alone, class Indexed>
void for_each_message(IoVec pieces, std::size_t max_message_bytes, Alone alone, Indexed indexed) {
  const std::size_t limit = std::min(most_indexed_bytes, max_message_bytes);
  while (!pieces.empty()) {
    const std::size_t first = pieces.front().size();
    std::size_t count = 1;
    std::size_t bytes = first;
    while (first > 0 && first <= small_piece && count < pieces.size() &&
           pieces[count].size() <= small_piece && bytes + pieces[count].size() <= limit) {
      bytes += pieces[count++].size();
    }
    bytes == first ? alone(pieces.front()) : indexed(IndexedDatatype(pieces.first(count)));
    pieces = pieces.subspan(count);
  }
}

}  // namespace

RequestSet::~RequestSet() {
  if (!requests_.empty()) {
    abort_job("an operation failed while MPI was using its buffers, so the job cannot go on");
  }
}

MPI_Request* RequestSet::add_request() {
  if (requests_.empty()) ++link_.open_transfers;
  return &requests_.emplace_back(MPI_REQUEST_NULL);
}

void RequestSet::send(Bytes bytes, int peer) {
  for (std::size_t at = 0; at < bytes.size(); at += link_.max_message_bytes) {
    const Bytes part = clip(bytes, at, link_.max_message_bytes);
    check_mpi(MPI_Isend(part.data(), static_cast<int>(part.size()), MPI_BYTE, peer, tag_,
                        link_.comm, add_request()),
              "MPI_Isend");
  }
}

void RequestSet::receive(Bytes bytes, int peer) {
  for (std::size_t at = 0; at < bytes.size(); at += link_.max_message_bytes) {
    const Bytes part = clip(bytes, at, link_.max_message_bytes);
    check_mpi(MPI_Irecv(part.data(), static_cast<int>(part.size()), MPI_BYTE, peer, tag_,
                        link_.comm, add_request()),
              "MPI_Irecv");
  }
}

void RequestSet::send(IoVec pieces, int peer) {
  for_each_message(
      pieces, link_.max_message_bytes, [&](Bytes piece) { send(piece, peer); },
      [&](const IndexedDatatype& datatype) {
        check_mpi(MPI_Isend(MPI_BOTTOM, 1, datatype.type(), peer, tag_, link_.comm, add_request()),
                  "MPI_Isend");
      });
}

void RequestSet::receive(IoVec pieces, int peer) {
  for_each_message(
      pieces, link_.max_message_bytes, [&](Bytes piece) { receive(piece, peer); },
      [&](const IndexedDatatype& datatype) {
        check_mpi(MPI_Irecv(MPI_BOTTOM, 1, datatype.type(), peer, tag_, link_.comm, add_request()),
                  "MPI_Irecv");
      });
}

bool RequestSet::test() {
  if (requests_.empty()) return true;
  // One at a time, so that a poll's cost does not grow with the number of requests.
  for (; finished_ < requests_.size(); ++finished_) {
    if (!has_completed(requests_[finished_])) return false;
    Task::note_progress();
  }
  requests_.clear();
  finished_ = 0;
  assert(link_.open_transfers > 0);
  --link_.open_transfers;
  return true;
}

}  // namespace cohort::detail::comm
