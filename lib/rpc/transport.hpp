#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <vector>

#include "comm/engine/channel.hpp"
#include "comm/transport/shm/segment.hpp"
#include "core/os/doorbell.hpp"
#include "rpc/message.hpp"

namespace cohort::detail::calls {

/// Carries messages of any length to any rank, in order. To each peer goes a stream of bytes, cut
/// into packets that pass through its letter box on this host, and through MPI otherwise.
/// Thread-safe, and never waits.
class Transport {
 public:
  /// Collective over `channel`. `link` is a duplicate of its communicator.
  Transport(Channel& channel, const Link& link);

  /// Queues a message, unless it is sealed and the message is no mere header. It leaves at once,
  /// except in the midst of a burst to that rank, where it waits for more or for `flush`.
  bool send(int rank, Header header, std::span<const std::byte> list = {},
            std::span<const std::byte> stream = {});

  /// Sends what is queued, as far as there is room. Returns whether anything moved.
  bool flush() { return sending_.load(std::memory_order_relaxed) && flush_backlog(); }

  /// Adds the messages that have arrived to `messages`. Returns whether anything moved.
  bool receive(std::vector<Message>& messages, Effort effort);

  bool idle() const noexcept { return !sending_; }

  Doorbell& doorbell() noexcept { return own_box_->bell; }

  /// Whether a packet has arrived, or may do so without ringing.
  bool may_have_mail() const noexcept { return uses_mpi() || !own_box_->letters.empty(); }

  /// Drops all calls and replies from now on.
  void seal();

  /// Stops using the communicator.
  void close();

  /// The ranks that this one has sent to or heard from.
  std::vector<int> acquaintances() const;

  std::uint64_t messages_sent() const;
  std::uint64_t packets_sent() const;

  /// See `Engine::set_burst_gap`.
  void set_burst_gap(Clock::duration gap);

 private:
  using Buffer = std::shared_ptr<std::byte[]>;  // NOLINT(modernize-avoid-c-arrays)

  struct Box {
    LetterBox letters;
    Doorbell bell;
  };

  struct Peer {
    int rank = 0;
    Box* box = nullptr;
    std::vector<std::byte> queue;
    std::size_t queue_start = 0;
    bool backlogged = false;
    int packets_in_flight = 0;
    int burst = 0;
    Clock::time_point last_send;
    std::uint64_t stalled_in_pass = 0;

    // A message of which only the start has arrived.
    Buffer partial;
    std::size_t partial_bytes = 0;
    std::size_t partial_filled = 0;
    std::array<std::byte, sizeof(Header::bytes)> length{};
    std::size_t length_filled = 0;
  };

  struct Packet {
    Peer* peer;
    Buffer memory;
    std::size_t bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  bool uses_mpi() const noexcept { return std::ssize(neighbours_) < link_.size; }
  Peer& peer_at(int rank);
  bool joins_batch(Peer& peer, const Header& header) const noexcept;
  bool send_packet(Peer& peer, Bytes first, Bytes second = {}, Bytes third = {});
  bool drain(Peer& peer);
  bool flush_backlog();
  bool retire_sent_packets();
  bool receive_by_mpi(std::vector<Message>& messages, Effort effort);
  static void unpack(const Packet& packet, std::vector<Message>& messages);

  const Link link_;
  const std::size_t packet_bytes_;
  std::vector<int> neighbours_;  ///< The ranks that have letter boxes in the segment.
  std::shared_ptr<Segment> segment_;
  Box* own_box_ = nullptr;
  std::atomic<bool> sending_ = false;

  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Peer>> peers_;  ///< By rank. Made on first contact.
  std::vector<Peer*> backlog_;
  std::vector<Packet> leaving_;
  std::vector<Packet> arriving_;
  Clock::duration burst_gap_ = std::chrono::microseconds(50);
  std::uint64_t passes_ = 0;
  std::uint64_t messages_sent_ = 0;
  std::uint64_t packets_sent_ = 0;
  bool sealed_ = false;
  bool closed_ = false;
};

}  // namespace cohort::detail::calls
