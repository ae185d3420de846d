#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "comm/base/backend.hpp"
#include "comm/transport/shm/ring.hpp"
#include "comm/transport/shm/segment.hpp"
#include "core/os/prefetch.hpp"

namespace cohort::detail::comm {

/// The ranks of a group that share a segment, moving in lockstep rounds. It is not an MPI
/// communicator, and calls no MPI.
///
/// In a round, each rank fills its send buffer, posts it, and waits until all have posted; then it
/// may read every peer's buffer. Rounds alternate between two slots, so one wait a round is enough:
/// a slot is rewritten only after all ranks have posted the next round, which they do after
/// reading.
class NodeCommunicator {
 public:
  /// The start of a slot. A check record and a tiny payload share one cache line with the round
  /// number.
  struct alignas(64) Header {
    std::atomic<std::uint64_t> round;
    std::uint64_t signature;
    std::uint64_t rank_sum;
    std::uint32_t payload_bytes;
    bool failed;
    bool mismatched;
    bool more;  ///< This rank has data for another round.
    alignas(16) std::array<std::byte, 32> tiny_payload;
  };
  static_assert(sizeof(Header) == 64 && std::atomic<std::uint64_t>::is_always_lock_free);

  static constexpr std::size_t min_buffer_bytes = 128 << 10;

  /// The failure detector's status page, at the start of the segment.
  static std::size_t status_page_bytes(int size) noexcept;

  static std::size_t segment_bytes(int size) noexcept;

  NodeCommunicator(std::shared_ptr<Segment> segment, int rank, int size);

  int rank() const noexcept { return rank_; }
  int size() const noexcept { return size_; }
  const std::shared_ptr<Segment>& segment() const noexcept { return segment_; }

  /// One for each rank. They take no part in the rounds.
  std::span<MessageRing> rings() const noexcept {
    const auto count = static_cast<std::size_t>(size_);
    return {reinterpret_cast<MessageRing*>(slots_ + 2 * count * slot_bytes_), count};
  }

  /// The size of a buffer, and of its share for one rank: multiples of a cache line.
  std::size_t buffer_bytes() const noexcept { return buffer_bytes_; }
  std::size_t chunk_bytes_per_rank() const noexcept { return buffer_bytes_ / size_ / 64 * 64; }

  Header& out_header() const noexcept { return header(rank_, round_ + 1); }
  const Header& in_header(int peer) const noexcept { return header(peer, round_); }
  Bytes send_buffer() const noexcept { return slot_buffer(out_header()); }
  Bytes peer_buffer(int peer) const noexcept { return slot_buffer(in_header(peer)); }
  Bytes rank_chunk(Bytes slot_buffer, int peer) const noexcept {
    return slot_buffer.subspan(peer * chunk_bytes_per_rank(), chunk_bytes_per_rank());
  }

  /// Posts the send buffer. Awaiting the result waits for all ranks.
  auto round() noexcept {
    ++round_;
    arrived_ = 0;
    header(rank_, round_).round.store(round_, std::memory_order_release);
    return until([this] {
      while (arrived_ < size_ && (arrived_ == rank_ || has_posted(arrived_))) ++arrived_;
      if (arrived_ < size_) return false;
      prefetch_to_write(&out_header());  // All ranks have now finished reading it.
      return true;
    });
  }

  std::uint64_t round_number() const noexcept { return round_; }

  bool has_posted(int peer) const noexcept {
    return in_header(peer).round.load(std::memory_order_acquire) >= round_;
  }

  /// Whether any rank set `more` in this round.
  bool anyone_has_more() const noexcept;

  // Check records, with payloads of at most `buffer_bytes`.
  void put_record(const CheckRecord& record, const TwoPartSpan& payload) noexcept;
  CheckRecord record_of(int peer) const noexcept;
  CheckRecord merged_records() const noexcept;
  Bytes payload_of(int peer) const noexcept {
    const bool private_copy = peer == rank_ && own_.payload_bytes <= own_.tiny_payload.size();
    return payload(private_copy ? own_ : in_header(peer));
  }
  void reduce_payloads(const Reduction& reduction, std::byte* result);

  /// Marks, while it lives, the array that this rank reduces. If that is in shared memory, other
  /// ranks may read and write it until the reduction ends, so it cannot be abandoned.
  class ExposedBuffer {
   public:
    ExposedBuffer(NodeCommunicator& node, Bytes array) noexcept : node_(node) {
      node.exposed_ = array;
    }
    ExposedBuffer(const ExposedBuffer&) = delete;
    ExposedBuffer& operator=(const ExposedBuffer&) = delete;
    ~ExposedBuffer() { node_.exposed_ = {}; }

   private:
    NodeCommunicator& node_;
  };

  bool has_exposed_memory() const noexcept;

  /// Room for one pointer or weight a rank, so that collectives need not allocate.
  struct Scratch {
    std::vector<const std::byte*> sources;
    std::vector<std::byte*> destinations;
    std::vector<double> weights;
    std::vector<int> receivers;
  } scratch;

 private:
  Header& header(int peer, std::uint64_t round) const noexcept {
    return *reinterpret_cast<Header*>(slots_ + (2 * peer + round % 2) * slot_bytes_);
  }
  Bytes slot_buffer(const Header& header) const noexcept {
    return bytes_at(&header + 1, buffer_bytes_);
  }
  static Bytes payload(const Header& header) noexcept {
    const bool tiny = header.payload_bytes <= header.tiny_payload.size();
    return bytes_at(tiny ? static_cast<const void*>(&header.tiny_payload) : &header + 1,
                    header.payload_bytes);
  }

  /// A copy of this rank's last check record. Reading the posted one would fetch it back from a
  /// peer's core, which takes as long as the exchange itself.
  Header own_{};
  std::shared_ptr<Segment> segment_;
  Bytes exposed_;
  std::byte* slots_;
  std::size_t buffer_bytes_;
  std::size_t slot_bytes_;
  std::uint64_t round_ = 0;
  int rank_;
  int size_;
  int arrived_ = 0;
};

}  // namespace cohort::detail::comm
