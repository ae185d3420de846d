#include "comm/p2p/receive_pool.hpp"

#include <algorithm>
#include <cassert>
#include <string>

#include "comm/transport/mpi/process.hpp"

namespace cohort::detail::comm {
namespace {

constexpr std::size_t least_posted = 4;
constexpr std::size_t most_posted_bytes = 1 << 20;

/// MPICH over UCX can lose a message to a receive from `MPI_ANY_SOURCE`, as 5.0.2 does within a few
/// messages. There each receive waits for a probe to name its source.
bool can_receive_from_any_source() {
  static const bool can = [] {
    std::string version(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
    int length = 0;
    check_mpi(MPI_Get_library_version(version.data(), &length), "MPI_Get_library_version");
    return version.find("ch4:ucx") == std::string::npos;
  }();
  return can;
}

}  // namespace

SharedBytes allocate_bytes(std::size_t size) {
#ifdef __cpp_lib_smart_ptr_for_overwrite
  return std::make_shared_for_overwrite<std::byte[]>(size);  // NOLINT(modernize-avoid-c-arrays)
#else
  return SharedBytes(new std::byte[size]);  // GCC 11 needs a second allocation, for the count.
#endif
}

ReceivePool::ReceivePool(const Link& link, std::uint64_t endpoint_id, std::size_t packet_bytes)
    : comm_(link.comm),
      endpoint_id_(endpoint_id),
      buffer_bytes_(sizeof(PacketHeader) + packet_bytes),
      ranks_(link.size) {}

ReceivePool::~ReceivePool() {
  for (std::size_t slot = 0; slot < requests_.size(); ++slot) {
    if (requests_[slot] != MPI_REQUEST_NULL) keep_forever(buffers_[slot]);
  }
}

void ReceivePool::poll(PollMode poll_mode, std::vector<ReceivedBytes>& packets) {
  // Posting now, and not when a packet is taken, keeps it out of that packet's latency.
  for (std::size_t slot = 0; slot < kept_posted_; ++slot) {
    if (requests_[slot] == MPI_REQUEST_NULL) post(slot, MPI_ANY_SOURCE);
  }
  const bool thorough = poll_mode == PollMode::thorough;
  // One probe may only pull the packet off the network, and the caller of a thorough poll may sleep
  // before it polls again.
  for (int probes = (kept_posted_ == 0 ? 1 : 0) + (thorough ? 1 : 0); probes > 0; --probes) probe();
  if (requests_.empty()) return;
  int count = 0;
  check_mpi(MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count,
                         completed_.data(), statuses_.data()),
            "MPI_Testsome");
  if (count == MPI_UNDEFINED) return;
  for (int i = 0; i < count; ++i) take(completed_[i], statuses_[i], packets);
  const std::size_t least_slots = std::max<std::size_t>(kept_posted_, 1);
  while (requests_.size() > least_slots && requests_.back() == MPI_REQUEST_NULL) {
    requests_.pop_back();
    buffers_.pop_back();
  }
}

// A probe finds a packet only if every receive is taken: by a burst, or by senders that have
// stopped halfway. One more receive keeps those from holding up the other senders.
void ReceivePool::probe() {
  int found = 0;
  MPI_Status status;
  check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, packet_tag, comm_, &found, &status), "MPI_Iprobe");
  if (found == 0) return;
  const std::size_t most =
      std::clamp<std::size_t>(most_posted_bytes / buffer_bytes_, least_posted, 32);
  const std::size_t kept =
      can_receive_from_any_source() ? std::clamp(kept_posted_ + 1, least_posted, most) : 0;
  const auto slot =
      static_cast<std::size_t>(std::ranges::find(requests_, MPI_REQUEST_NULL) - requests_.begin());
  const std::size_t slots = std::max({requests_.size(), kept, slot + 1});
  next_sequence_.resize(ranks_);
  completed_.resize(slots);
  statuses_.resize(slots);
  buffers_.resize(slots);
  requests_.resize(slots, MPI_REQUEST_NULL);
  kept_posted_ = kept;
  post(slot, status.MPI_SOURCE);
}

void ReceivePool::post(std::size_t slot, int source) {
  if (!buffers_[slot]) buffers_[slot] = allocate_bytes(buffer_bytes_);
  check_mpi(MPI_Irecv(buffers_[slot].get(), static_cast<int>(buffer_bytes_), MPI_BYTE, source,
                      packet_tag, comm_, &requests_[slot]),
            "MPI_Irecv");
}

void ReceivePool::take(std::size_t slot, const MPI_Status& status,
                       std::vector<ReceivedBytes>& packets) {
  int count = 0;
  check_mpi(MPI_Get_count(&status, MPI_BYTE, &count), "MPI_Get_count");
  const Bytes wire(buffers_[slot].get(), count);
  PacketHeader header{};
  copy_bytes(&header, wire.data(), std::min(sizeof(header), wire.size()));
  if (header.endpoint_id != endpoint_id_) return;

  // A large packet takes the buffer with it. A small one is copied, or it would keep a whole buffer
  // alive.
  ReceivedBytes packet{status.MPI_SOURCE, wire.subspan(sizeof(header)), nullptr};
  if (4 * wire.size() >= buffer_bytes_) {
    packet.memory = std::move(buffers_[slot]);
  } else {
    packet.memory = allocate_bytes(packet.bytes.size());
    copy_bytes(packet.memory.get(), packet.bytes.data(), packet.bytes.size());
    packet.bytes = {packet.memory.get(), packet.bytes.size()};
  }

  const int source = packet.source;
  std::uint64_t& next = next_sequence_[source];
  assert(header.sequence >= next);
  if (header.sequence != next) {
    out_of_order_.emplace(std::pair(source, header.sequence), std::move(packet));
    return;
  }
  packets.push_back(std::move(packet));
  while (auto follower = out_of_order_.extract({source, ++next})) {
    packets.push_back(std::move(follower.mapped()));
  }
}

// A receive that a stopped sender has matched cannot end. It stays with MPI, as after an error.
void ReceivePool::cancel() noexcept {
  for (MPI_Request& request : requests_) {
    if (request == MPI_REQUEST_NULL || MPI_Cancel(&request) != MPI_SUCCESS) continue;
    int done = 0;
    for (int tries = 0; tries < 100 && done == 0; ++tries) {
      if (MPI_Test(&request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS) break;
    }
  }
}

}  // namespace cohort::detail::comm
