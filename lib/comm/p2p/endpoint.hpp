#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "comm/p2p/receive_pool.hpp"
#include "comm/transport/shm/ring.hpp"

namespace cohort::detail::comm {

/// The ranks that an endpoint reaches through shared memory. If there are any, they include the
/// endpoint's own rank.
struct Neighbours {
  std::vector<int> ranks;              ///< In ascending order.
  std::shared_ptr<MessageRing> rings;  ///< Points to an array, with a ring for each rank.
};

/// Alike on all ranks.
struct EndpointOptions {
  std::size_t packet_bytes = 32 << 10;
  bool rings_doorbells = false;
  /// If set, the endpoint tries to take `lock_mpi` itself. Otherwise its caller holds that lock.
  bool locks_mpi = false;
};

/// Carries messages of any length to any rank, in order, for send and receive, remote calls and
/// tracing. Messages to a rank form a stream of bytes, which is cut into packets. Those go through
/// the rank's ring if it is a neighbour, and through MPI otherwise.
///
/// It never waits: what cannot leave at once is copied to a queue, which its user must bound. It is
/// not thread-safe, except where a member says so.
class Endpoint {
 public:
  class Receiver {
   public:
    /// The message is aligned to 8 bytes. This may send, but must not poll.
    virtual void on_message(ReceivedBytes&& message) = 0;

    /// See `try_send_chunk`. The bytes are valid only during the call.
    virtual void on_chunk(int /*source*/, std::uint64_t /*id*/, const TwoPartSpan& /*bytes*/) {}

   protected:
    ~Receiver() = default;
  };

  /// Whether a message may wait for later ones to share its packet, or for `flush`. It does so only
  /// in the midst of a burst to its destination.
  enum class Batching : std::uint8_t { never, in_bursts };

  /// `id` is the same on all ranks, and differs from that of earlier endpoints.
  Endpoint(const Link& link, std::uint64_t id, Neighbours neighbours,
           const EndpointOptions& options = {});
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  /// Sends the parts as one message, and returns the stream offset of its end, for `has_sent`.
  std::uint64_t send(int rank, Bytes first, Bytes second = {}, Bytes third = {},
                     Batching batching = Batching::never);

  /// Whether the message will arrive with no more help from this rank.
  bool has_sent(int rank, std::uint64_t end_offset) const noexcept {
    return idle() || connections_[rank]->accepted - unsent_bytes(rank) >= end_offset;
  }

  std::size_t unsent_bytes(int rank) const noexcept {
    return connections_[rank] ? connections_[rank]->unsent : 0;
  }

  /// For large transfers to a neighbour: bytes that go outside the stream, so that the receiver can
  /// copy them from its ring straight to their place. Returns false if the ring has no room.
  bool try_send_chunk(int rank, std::uint64_t id, Bytes bytes);

  /// Sends what is queued, as far as there is room. Returns whether anything moved.
  bool flush() { return !idle() && flush_connections(); }

  /// Delivers what has arrived, and returns whether anything had. A message that memory cannot
  /// hold is lost: this then throws `std::bad_alloc`, and later messages still arrive.
  bool receive(Receiver& receiver, PollMode poll_mode);

  /// Withdraws MPI's receives. The caller holds `lock_mpi`, and no other call may follow.
  void close() noexcept { receives_.cancel(); }

  bool is_neighbour(int rank) { return connection_to(rank).ring != nullptr; }

  /// The ranks that this one has sent to or heard from.
  std::vector<int> contacts() const;

  std::uint64_t packets_sent() const noexcept { return packets_sent_; }

  /// How soon a message must follow the last to be part of a burst.
  void set_burst_gap(Clock::duration gap) noexcept { burst_gap_ = gap; }

  // Any thread may call these at any time.
  std::size_t unsent_bytes() const noexcept { return unsent_.load(std::memory_order_acquire); }
  bool idle() const noexcept { return unsent_bytes() == 0; }
  bool uses_mpi() const noexcept { return std::ssize(neighbours_.ranks) < link_.size; }
  /// Whether a packet has arrived, or may do so without ringing the doorbell.
  bool may_have_packets() const noexcept { return uses_mpi() || !own_ring_->empty(); }
  /// Only for an endpoint with neighbours.
  Doorbell& doorbell() const noexcept { return own_ring_->doorbell(); }

 private:
  struct MpiSend {
    SharedBytes memory;
    std::size_t bytes;  ///< Of the stream.
    MPI_Request request = MPI_REQUEST_NULL;
  };

  struct Connection {
    int rank = 0;
    MessageRing* ring = nullptr;

    std::uint64_t accepted = 0;  ///< The length of the outgoing stream so far.
    std::size_t unsent = 0;      ///< The part of that in `queue` and `in_flight`.
    Bytes queue;                 ///< Within `buffer`.
    Bytes buffer;
    SharedBytes buffer_memory;
    std::vector<MpiSend> in_flight;  ///< The oldest first.
    std::uint64_t next_sequence = 0;
    bool is_active = false;  ///< Whether it is in `active_`.
    int burst = 0;
    std::chrono::steady_clock::time_point last_send;

    /// A message of which only the start has arrived. It has no memory if it is being skipped.
    ReceivedBytes partial;
    std::size_t partial_missing = 0;
  };

  Connection& connection_to(int rank) {
    return connections_[rank] ? *connections_[rank] : connect(rank);
  }
  Connection& connect(int rank);
  bool joins_batch(Connection& connection, Batching batching) const noexcept;
  void enqueue(Connection& connection, IoVec parts, std::size_t bytes);
  void count_unsent(Connection& connection, std::ptrdiff_t bytes);
  bool send_packet(Connection& connection, IoVec parts, std::size_t bytes);
  bool send_by_mpi(Connection& connection, IoVec parts, std::size_t bytes);
  bool drain_queue(Connection& connection);
  bool finish_mpi_sends(Connection& connection);
  bool flush_connections();
  bool receive_from_ring(Receiver& receiver);
  void unpack(ReceivedBytes&& packet, Receiver& receiver);

  std::size_t packet_bytes(const Connection& connection) const noexcept {
    return connection.ring != nullptr ? ring_packet_bytes_ : mpi_packet_bytes_;
  }

  const Link link_;
  const std::uint64_t id_;
  const Neighbours neighbours_;
  const EndpointOptions options_;
  const std::size_t ring_packet_bytes_;
  const std::size_t mpi_packet_bytes_;
  MessageRing* own_ring_ = nullptr;
  std::vector<std::unique_ptr<Connection>> connections_;  ///< By rank. Made on first contact.
  std::vector<Connection*> active_;                       ///< Includes all that have unsent bytes.
  std::atomic<std::size_t> unsent_ = 0;
  ReceivePool receives_;
  std::vector<ReceivedBytes> packets_;  ///< Kept between polls only for its capacity.
  Clock::duration burst_gap_ = std::chrono::microseconds(50);
  std::uint64_t packets_sent_ = 0;
  bool has_lost_message_ = false;
};

}  // namespace cohort::detail::comm
