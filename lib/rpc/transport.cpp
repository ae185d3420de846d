#include "rpc/transport.hpp"

#include "comm/runtime/bootstrap.hpp"
#include "comm/transport/mpi/process.hpp"

namespace cohort::detail::calls {
namespace {

using namespace std::chrono_literals;

constexpr int packet_tag = 0;
constexpr std::size_t largest_packet = 32 << 10;
constexpr int most_packets_in_flight = 16;
constexpr int packets_a_poll = 32;

// A burst is more than this many messages to one rank, each soon after the one before.
constexpr int burst_length = 16;

// Small enough that the receiver works on one batch while the sender fills the next.
constexpr std::size_t batch_bytes = 4000;

/// Permission to call MPI, if that can be had without waiting: the thread that holds Cohort's MPI
/// lock may be about to send a message.
class MpiTurn {
 public:
  MpiTurn() {
    if (!mpi_is_thread_safe()) lock_ = std::unique_lock(serial_mpi_mutex(), std::try_to_lock);
  }

  explicit operator bool() const noexcept {
    return may_call_mpi() && (mpi_is_thread_safe() || lock_.owns_lock());
  }

 private:
  std::unique_lock<std::mutex> lock_;
};

bool has_finished(MPI_Request& request) {
  int done = 0;
  check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
  return done != 0;
}

auto make_buffer(std::size_t bytes) {
  return std::make_shared_for_overwrite<std::byte[]>(bytes);  // NOLINT(modernize-avoid-c-arrays)
}

}  // namespace

Transport::Transport(Channel& channel, const Link& link)
    : link_(link),
      packet_bytes_(std::min(largest_packet, link.max_message_bytes)),
      neighbours_(channel.topology().sharing),
      peers_(link.size) {
  segment_ = map_together(channel, "Agent", neighbours_, neighbours_.size() * sizeof(Box)).segment;
  if (!segment_) {
    neighbours_ = {link.rank};
    segment_ = Segment::anonymous(sizeof(Box));
  }
  own_box_ = peer_at(link.rank).box;
}

Transport::Peer& Transport::peer_at(int rank) {
  std::unique_ptr<Peer>& peer = peers_[rank];
  if (peer) return *peer;
  peer = std::make_unique<Peer>();
  peer->rank = rank;
  if (const auto place = std::ranges::find(neighbours_, rank); place != neighbours_.end()) {
    peer->box = reinterpret_cast<Box*>(segment_->data()) + (place - neighbours_.begin());
  }
  return *peer;
}

bool Transport::send(int rank, Header header, std::span<const std::byte> list,
                     std::span<const std::byte> stream) {
  header.bytes = sizeof(header) + list.size() + stream.size();
  const std::array parts{bytes_of(header), bytes_at(list.data(), list.size()),
                         bytes_at(stream.data(), stream.size())};
  std::unique_lock lock(mutex_);
  if (closed_ || (sealed_ && header.kind < Kind::accept)) return false;
  Peer& peer = peer_at(rank);
  const bool batched = joins_batch(peer, header);
  const bool alone = !batched && peer.queue.empty() && header.bytes <= packet_bytes_;
  if (!alone || !send_packet(peer, parts[0], parts[1], parts[2])) {
    const std::size_t needed = peer.queue.size() + header.bytes;
    if (needed > peer.queue.capacity()) peer.queue.reserve(std::max(needed, 2 * peer.queue.size()));
    for (const Bytes part : parts) peer.queue.insert(peer.queue.end(), part.begin(), part.end());
    if (!batched || peer.queue.size() - peer.queue_start >= batch_bytes) drain(peer);
    if (!peer.queue.empty() && !std::exchange(peer.backlogged, true)) {
      backlog_.push_back(&peer);
      sending_ = true;
    }
  }
  ++messages_sent_;
  lock.unlock();
  if (!idle()) end_deep_sleep();
  return true;
}

bool Transport::joins_batch(Peer& peer, const Header& header) const noexcept {
  if (header.awaited || header.arrays > 0 || header.kind >= Kind::accept) {
    peer.burst = 0;
    return false;
  }
  const auto now = Clock::now();
  const bool soon = now - std::exchange(peer.last_send, now) < burst_gap_;
  peer.burst = soon ? std::min(peer.burst + 1, burst_length) : 0;
  return peer.burst == burst_length;
}

bool Transport::send_packet(Peer& peer, Bytes first, Bytes second, Bytes third) {
  if (peer.box != nullptr) {
    // Another rank may be writing, which takes only a moment.
    for (int tries = 1; !peer.box->letters.try_put(link_.rank, {first, second, third}); ++tries) {
      if (tries == 8) return false;
    }
    peer.box->bell.ring();
  } else {
    const MpiTurn turn;
    if (!turn || peer.packets_in_flight == most_packets_in_flight) return false;
    const std::size_t bytes = first.size() + second.size() + third.size();
    Packet& packet = leaving_.emplace_back(Packet{&peer, make_buffer(bytes), bytes});
    Cargo(first, second).copy_to(packet.memory.get());
    copy_bytes(packet.memory.get() + bytes - third.size(), third.data(), third.size());
    check_mpi(MPI_Isend(packet.memory.get(), static_cast<int>(bytes), MPI_BYTE, peer.rank,
                        packet_tag, link_.comm, &packet.request),
              "MPI_Isend");
    if (has_finished(packet.request)) {
      leaving_.pop_back();
    } else {
      ++peer.packets_in_flight;
      sending_ = true;
    }
  }
  ++packets_sent_;
  return true;
}

bool Transport::drain(Peer& peer) {
  const std::size_t start = peer.queue_start;
  while (peer.queue_start < peer.queue.size()) {
    const Bytes packet = clip(peer.queue, peer.queue_start, packet_bytes_);
    if (!send_packet(peer, packet)) break;
    peer.queue_start += packet.size();
  }
  const bool moved = peer.queue_start > start;
  if (2 * peer.queue_start >= peer.queue.size()) {
    const auto sent = static_cast<std::ptrdiff_t>(std::exchange(peer.queue_start, 0));
    peer.queue.erase(peer.queue.begin(), peer.queue.begin() + sent);
    if (peer.queue.empty() && peer.queue.capacity() > 2 * largest_packet)
      peer.queue.shrink_to_fit();
  }
  return moved;
}

bool Transport::flush_backlog() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || closed_) return false;
  bool moved = retire_sent_packets();
  std::erase_if(backlog_, [&](Peer* peer) {
    moved |= drain(*peer);
    peer->backlogged = !peer->queue.empty();
    return !peer->backlogged;
  });
  sending_ = !backlog_.empty() || !leaving_.empty();
  return moved;
}

bool Transport::retire_sent_packets() {
  if (leaving_.empty()) return false;
  const MpiTurn turn;
  if (!turn) return false;
  for (Packet& packet : leaving_) {
    if (has_finished(packet.request)) --std::exchange(packet.peer, nullptr)->packets_in_flight;
  }
  return std::erase_if(leaving_, [](const Packet& packet) { return packet.peer == nullptr; }) > 0;
}

bool Transport::receive(std::vector<Message>& messages, Effort effort) {
  if (!may_have_mail()) return false;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || closed_) return false;
  int packets = 0;
  for (; packets < packets_a_poll; ++packets) {
    const auto letter = own_box_->letters.peek();
    if (!letter) break;
    const std::size_t bytes = letter->contents.size();
    const Packet packet{&peer_at(letter->source), make_buffer(bytes), bytes};
    letter->contents.copy_to(packet.memory.get());
    own_box_->letters.pop();
    unpack(packet, messages);
  }
  return (uses_mpi() && receive_by_mpi(messages, effort)) || packets > 0;
}

bool Transport::receive_by_mpi(std::vector<Message>& messages, Effort effort) {
  const MpiTurn turn;
  if (!turn) return false;
  int found = 0;
  MPI_Message match = MPI_MESSAGE_NULL;
  MPI_Status status;
  // One probe may only pull the packet off the network, and a sleepy caller will not be back soon.
  for (int probes = effort == Effort::thorough ? 2 : 1; probes > 0 && found == 0; --probes) {
    check_mpi(MPI_Improbe(MPI_ANY_SOURCE, packet_tag, link_.comm, &found, &match, &status),
              "MPI_Improbe");
  }
  if (found != 0) {
    int count = 0;
    check_mpi(MPI_Get_count(&status, MPI_BYTE, &count), "MPI_Get_count");
    const auto bytes = static_cast<std::size_t>(count);
    Packet& packet =
        arriving_.emplace_back(Packet{&peer_at(status.MPI_SOURCE), make_buffer(bytes), bytes});
    check_mpi(MPI_Imrecv(packet.memory.get(), count, MPI_BYTE, &match, &packet.request),
              "MPI_Imrecv");
  }
  // A packet whose sender is slow to deliver it holds up that sender's alone.
  ++passes_;
  for (Packet& packet : arriving_) {
    if (packet.peer->stalled_in_pass != passes_ && has_finished(packet.request)) {
      unpack(packet, messages);
      packet.peer = nullptr;
    } else {
      packet.peer->stalled_in_pass = passes_;
    }
  }
  const auto delivered = [](const Packet& packet) { return packet.peer == nullptr; };
  return std::erase_if(arriving_, delivered) > 0 || found != 0;
}

void Transport::unpack(const Packet& packet, std::vector<Message>& messages) {
  Peer& peer = *packet.peer;
  const auto deliver = [&](const std::byte* start, Buffer memory) {
    Message& message = messages.emplace_back();
    std::memcpy(&message.header, start, sizeof(Header));
    message.source = peer.rank;
    message.body = {start + sizeof(Header), message.header.bytes - sizeof(Header)};
    message.memory = std::move(memory);
  };
  Bytes rest(packet.memory.get(), packet.bytes);
  const auto fill = [&](std::byte* to, std::size_t& filled, std::size_t size) {
    const std::size_t step = std::min(size - filled, rest.size());
    copy_bytes(to + filled, rest.data(), step);
    rest = rest.subspan(step);
    filled += step;
    return filled == size;
  };
  while (!rest.empty()) {
    if (!peer.partial) {
      const std::byte* const start = rest.data();
      const bool began_here = peer.length_filled == 0;
      if (!fill(peer.length.data(), peer.length_filled, peer.length.size())) return;
      std::memcpy(&peer.partial_bytes, peer.length.data(), peer.length.size());
      peer.partial_filled = std::exchange(peer.length_filled, 0);
      if (began_here && peer.partial_bytes - peer.partial_filled <= rest.size()) {
        rest = rest.subspan(peer.partial_bytes - peer.partial_filled);
        deliver(start, packet.memory);
        continue;
      }
      peer.partial = make_buffer(peer.partial_bytes);
      std::ranges::copy(peer.length, peer.partial.get());
    }
    if (!fill(peer.partial.get(), peer.partial_filled, peer.partial_bytes)) return;
    const std::byte* const start = peer.partial.get();
    deliver(start, std::exchange(peer.partial, nullptr));
  }
}

void Transport::seal() {
  const std::lock_guard lock(mutex_);
  sealed_ = true;
}

void Transport::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
}

std::vector<int> Transport::acquaintances() const {
  const std::lock_guard lock(mutex_);
  std::vector<int> ranks;
  for (const auto& peer : peers_) {
    if (peer) ranks.push_back(peer->rank);
  }
  return ranks;
}

std::uint64_t Transport::messages_sent() const {
  const std::lock_guard lock(mutex_);
  return messages_sent_;
}

void Transport::set_burst_gap(Clock::duration gap) {
  const std::lock_guard lock(mutex_);
  burst_gap_ = gap;
}

std::uint64_t Transport::packets_sent() const {
  const std::lock_guard lock(mutex_);
  return packets_sent_;
}

}  // namespace cohort::detail::calls
