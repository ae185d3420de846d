// In a stream, each message follows its length, and starts at a multiple of 8 bytes. Packets are
// cut at such multiples too, so no length straddles two. A packet that holds just one whole message
// may leave out the padding at its end.

#include "comm/p2p/endpoint.hpp"

#include <algorithm>
#include <array>
#include <cassert>
#include <new>

#include "comm/transport/mpi/process.hpp"

namespace cohort::detail::comm {
namespace {

using StreamWord = std::uint64_t;

constexpr std::size_t most_packets_in_flight = 16;
constexpr int ring_records_a_poll = 32;

// A burst is more than this many messages to one rank, each soon after the one before.
constexpr int burst_length = 16;

// Small enough that the receiver works on one batch while the sender fills the next.
constexpr std::size_t batch_bytes = 4000;

/// Permission to call MPI, if that can be had without waiting: the thread that holds Cohort's MPI
/// lock may be about to send a message.
class MpiPermission {
 public:
  explicit MpiPermission(const EndpointOptions& options) {
    if (!options.locks_mpi) return;
    if (!mpi_is_thread_safe()) lock_ = std::unique_lock(serial_mpi_mutex(), std::try_to_lock);
    granted_ = may_call_mpi() && (mpi_is_thread_safe() || lock_.owns_lock());
  }

  explicit operator bool() const noexcept { return granted_; }

 private:
  std::unique_lock<std::mutex> lock_;
  bool granted_ = true;
};

bool put_in_ring(MessageRing& ring, std::int32_t label, IoVec parts) noexcept {
  // Another rank may be writing, which takes only a moment.
  for (int tries = 0; tries < 8; ++tries) {
    if (ring.try_put(label, parts)) return true;
  }
  return false;
}

std::size_t whole_words(std::size_t bytes) noexcept {
  return std::max<std::size_t>(bytes / sizeof(StreamWord), 1) * sizeof(StreamWord);
}

/// What `max_message_bytes` leaves beside the header.
std::size_t mpi_packet_limit(const Link& link) noexcept {
  return std::max(link.max_message_bytes, sizeof(PacketHeader)) - sizeof(PacketHeader);
}

}  // namespace

Endpoint::Endpoint(const Link& link, std::uint64_t id, Neighbours neighbours,
                   const EndpointOptions& options)
    : link_(link),
      id_(id),
      neighbours_(std::move(neighbours)),
      options_(options),
      // The sender must be able to fill one packet while the receiver empties another.
      ring_packet_bytes_(
          whole_words(std::min(options.packet_bytes, MessageRing::capacity * 3 / 8))),
      mpi_packet_bytes_(whole_words(std::min(options.packet_bytes, mpi_packet_limit(link)))),
      connections_(link.size),
      receives_(link, id, mpi_packet_bytes_) {
  own_ring_ = connection_to(link.rank).ring;
  assert(own_ring_ != nullptr || neighbours_.ranks.empty());
}

Endpoint::~Endpoint() {
  for (const Connection* const connection : active_) {
    for (const MpiSend& send : connection->in_flight) keep_forever(send.memory);
  }
}

Endpoint::Connection& Endpoint::connect(int rank) {
  const auto& connection = connections_[rank] = std::make_unique<Connection>();
  connection->rank = rank;
  const std::vector<int>& ranks = neighbours_.ranks;
  if (const auto place = std::ranges::find(ranks, rank); place != ranks.end()) {
    connection->ring = neighbours_.rings.get() + (place - ranks.begin());
  }
  return *connection;
}

std::vector<int> Endpoint::contacts() const {
  std::vector<int> ranks;
  for (const auto& connection : connections_) {
    if (connection) ranks.push_back(connection->rank);
  }
  return ranks;
}

std::uint64_t Endpoint::send(int rank, Bytes first, Bytes second, Bytes third, Batching batching) {
  assert(rank >= 0 && rank < link_.size);
  const StreamWord length = first.size() + second.size() + third.size();
  const std::array frame{bytes_of(length), first, second, third};
  const std::size_t bytes = sizeof(length) + length;
  Connection& connection = connection_to(rank);
  const bool batched = joins_batch(connection, batching);
  const bool alone = !batched && connection.queue.empty() && bytes <= packet_bytes(connection);
  if (alone && send_packet(connection, frame, bytes)) return connection.accepted += bytes;
  enqueue(connection, frame, round_up(bytes, sizeof(length)));
  if (!batched || connection.queue.size() >= batch_bytes) drain_queue(connection);
  return connection.accepted;
}

bool Endpoint::joins_batch(Connection& connection, Batching batching) const noexcept {
  if (batching == Batching::never) {
    connection.burst = 0;
    return false;
  }
  const auto now = std::chrono::steady_clock::now();
  const bool soon = now - std::exchange(connection.last_send, now) < burst_gap_;
  connection.burst = soon ? std::min(connection.burst + 1, burst_length) : 0;
  return connection.burst == burst_length;
}

inline void Endpoint::enqueue(Connection& connection, IoVec parts, std::size_t bytes) {
  Bytes& queue = connection.queue;
  const auto room = static_cast<std::size_t>(connection.buffer.data() + connection.buffer.size() -
                                             (queue.data() + queue.size()));
  if (bytes > room) {
    const std::size_t size = std::max({queue.size() + bytes, 2 * queue.size(), 2 * batch_bytes});
    SharedBytes memory = allocate_bytes(size);
    copy_bytes(memory.get(), queue.data(), queue.size());
    connection.buffer = {memory.get(), size};
    connection.buffer_memory = std::move(memory);
    queue = connection.buffer.first(queue.size());
  }
  count_unsent(connection, static_cast<std::ptrdiff_t>(bytes));
  gather_bytes(queue.data() + queue.size(), parts);
  queue = {queue.data(), queue.size() + bytes};
  connection.accepted += bytes;
}

inline void Endpoint::count_unsent(Connection& connection, std::ptrdiff_t bytes) {
  if (!connection.is_active) active_.push_back(&connection);
  connection.is_active = true;
  connection.unsent += bytes;
  unsent_.store(unsent_bytes() + bytes, std::memory_order_release);
}

bool Endpoint::send_packet(Connection& connection, IoVec parts, std::size_t bytes) {
  if (connection.ring == nullptr) {
    if (!send_by_mpi(connection, parts, bytes)) return false;
  } else {
    if (!put_in_ring(*connection.ring, link_.rank, parts)) return false;
    if (options_.rings_doorbells) connection.ring->doorbell().ring();
  }
  ++packets_sent_;
  return true;
}

// MPI sees only a copy, so the message's own memory is never tied up.
bool Endpoint::send_by_mpi(Connection& connection, IoVec parts, std::size_t bytes) {
  const MpiPermission permission(options_);
  if (!permission || connection.in_flight.size() == most_packets_in_flight) return false;
  const std::size_t wire_bytes = sizeof(PacketHeader) + bytes;
  MpiSend& send = connection.in_flight.emplace_back(MpiSend{allocate_bytes(wire_bytes), bytes});
  std::byte* const wire = send.memory.get();
  const PacketHeader header{id_, connection.next_sequence++};
  copy_bytes(wire, &header, sizeof(header));
  gather_bytes(wire + sizeof(header), parts);
  check_mpi(MPI_Isend(wire, static_cast<int>(wire_bytes), MPI_BYTE, connection.rank, packet_tag,
                      link_.comm, &send.request),
            "MPI_Isend");
  // Packets count as sent only in their order, or `has_sent` would be wrong.
  if (connection.in_flight.size() == 1 && has_completed(send.request)) {
    connection.in_flight.pop_back();
  } else {
    count_unsent(connection, static_cast<std::ptrdiff_t>(bytes));
  }
  return true;
}

bool Endpoint::try_send_chunk(int rank, std::uint64_t id, Bytes bytes) {
  assert(is_neighbour(rank) && sizeof(id) + bytes.size() <= ring_packet_bytes_);
  const std::array parts{bytes_of(id), bytes};
  return put_in_ring(*connection_to(rank).ring, ~link_.rank, parts);
}

bool Endpoint::drain_queue(Connection& connection) {
  Bytes& queue = connection.queue;
  const std::size_t before = queue.size();
  while (!queue.empty()) {
    const Bytes packet = clip(queue, 0, packet_bytes(connection));
    if (!send_packet(connection, IoVec(&packet, 1), packet.size())) return queue.size() < before;
    queue = queue.subspan(packet.size());
    count_unsent(connection, -std::ssize(packet));
  }
  if (connection.buffer.size() > 2 * options_.packet_bytes) {
    connection.buffer = {};
    connection.buffer_memory.reset();
  }
  queue = connection.buffer.first(0);
  return before > 0;
}

bool Endpoint::finish_mpi_sends(Connection& connection) {
  std::vector<MpiSend>& sends = connection.in_flight;
  if (sends.empty()) return false;
  const MpiPermission permission(options_);
  bool moved = false;
  for (; permission && !sends.empty() && has_completed(sends.front().request); moved = true) {
    count_unsent(connection, -static_cast<std::ptrdiff_t>(sends.front().bytes));
    sends.erase(sends.begin());
  }
  return moved;
}

bool Endpoint::flush_connections() {
  bool moved = false;
  for (Connection* const connection : active_) {
    moved |= finish_mpi_sends(*connection);
    moved |= drain_queue(*connection);
  }
  std::erase_if(active_, [](Connection* connection) {
    connection->is_active = connection->unsent > 0;
    return !connection->is_active;
  });
  return moved;
}

bool Endpoint::receive(Receiver& receiver, PollMode poll_mode) {
  bool moved = own_ring_ != nullptr && receive_from_ring(receiver);
  if (uses_mpi()) {
    packets_.clear();
    if (const MpiPermission permission(options_); permission) receives_.poll(poll_mode, packets_);
    for (ReceivedBytes& packet : packets_) unpack(std::move(packet), receiver);
    moved |= !packets_.empty();
    packets_.clear();
  }
  if (std::exchange(has_lost_message_, false)) throw std::bad_alloc();
  return moved;
}

// A record's label is its sender's rank, or for a chunk the complement of that.
bool Endpoint::receive_from_ring(Receiver& receiver) {
  int records = 0;
  for (; records < ring_records_a_poll; ++records) {
    const auto record = own_ring_->peek();
    if (!record) break;
    const TwoPartSpan& contents = record->contents;
    if (record->label < 0) {
      std::uint64_t id = 0;
      copy_bytes(&id, contents.first.data(), sizeof(id));
      receiver.on_chunk(~record->label, id, {contents.first.subspan(sizeof(id)), contents.second});
      own_ring_->pop();
      continue;
    }
    SharedBytes memory = allocate_bytes(contents.size());
    const Bytes bytes(memory.get(), contents.size());
    contents.copy_to(bytes.data());
    own_ring_->pop();
    unpack({record->label, bytes, std::move(memory)}, receiver);
  }
  return records > 0;
}

void Endpoint::unpack(ReceivedBytes&& packet, Receiver& receiver) {
  Connection& connection = connection_to(packet.source);
  ReceivedBytes& partial = connection.partial;
  std::size_t& missing = connection.partial_missing;
  Bytes rest = packet.bytes;
  const auto take = [&rest](std::size_t size) {
    const Bytes taken = clip(rest, 0, size);
    rest = clip(rest, round_up(size, sizeof(StreamWord)), rest.size());
    return taken;
  };
  while (!rest.empty()) {
    if (missing == 0) {
      StreamWord length = 0;
      assert(rest.size() >= sizeof(length));
      copy_bytes(&length, take(sizeof(length)).data(), sizeof(length));
      if (length <= rest.size()) {
        const Bytes message = take(length);
        // The last message takes over the packet's reference, which saves two atomic operations.
        receiver.on_message(
            {packet.source, message, rest.empty() ? std::move(packet.memory) : packet.memory});
        continue;
      }
      missing = length;
      try {
        partial = {packet.source, {}, allocate_bytes(length)};
        partial.bytes = {partial.memory.get(), length};
      } catch (const std::bad_alloc&) {
        has_lost_message_ = true;
      }
    }
    const Bytes part = take(missing);
    if (partial.memory) copy_bytes(partial.bytes.last(missing).data(), part.data(), part.size());
    missing -= part.size();
    if (missing == 0 && partial.memory) receiver.on_message(std::exchange(partial, {}));
  }
}

}  // namespace cohort::detail::comm
