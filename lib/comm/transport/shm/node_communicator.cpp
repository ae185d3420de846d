#include "comm/transport/shm/node_communicator.hpp"

#include <cassert>

#include "comm/transport/shm/shared_arrays.hpp"

namespace cohort::detail::comm {
namespace {

constexpr std::size_t page = 4096;

/// Buffers should stay in the L2 cache, yet leave each rank a chunk that is worth a round.
std::size_t buffer_bytes_for(int size) {
  const auto ranks = static_cast<std::size_t>(size);
  return std::max(
      std::clamp<std::size_t>(ranks * (16 << 10), NodeCommunicator::min_buffer_bytes, 512 << 10),
      ranks * 64);
}

std::size_t slot_bytes_for(int size) {
  return round_up(sizeof(NodeCommunicator::Header) + buffer_bytes_for(size), page);
}

}  // namespace

std::size_t NodeCommunicator::status_page_bytes(int size) noexcept {
  return round_up(page / 2 + 2 * static_cast<std::size_t>(size), page);
}

std::size_t NodeCommunicator::segment_bytes(int size) noexcept {
  return status_page_bytes(size) + (2 * slot_bytes_for(size) + sizeof(MessageRing)) * size;
}

NodeCommunicator::NodeCommunicator(std::shared_ptr<Segment> segment, int rank, int size)
    : segment_(std::move(segment)),
      slots_(segment_->data() + status_page_bytes(size)),
      buffer_bytes_(buffer_bytes_for(size)),
      slot_bytes_(slot_bytes_for(size)),
      rank_(rank),
      size_(size) {
  assert(rank < size && segment_->size() >= segment_bytes(size));
  scratch.sources.resize(size);
  scratch.destinations.reserve(size);
  scratch.weights.resize(size);
  scratch.receivers.reserve(size);
}

bool NodeCommunicator::has_exposed_memory() const noexcept {
  return !exposed_.empty() && find_shared(exposed_).segment != 0;
}

bool NodeCommunicator::anyone_has_more() const noexcept {
  for (int peer = 0; peer < size_; ++peer) {
    if (in_header(peer).more) return true;
  }
  return false;
}

void NodeCommunicator::put_record(const CheckRecord& record, const TwoPartSpan& payload) noexcept {
  assert(payload.size() <= buffer_bytes_);
  const bool tiny = payload.size() <= own_.tiny_payload.size();
  payload.copy_to(tiny ? own_.tiny_payload.data() : send_buffer().data());
  // The posted header comes last: peers are polling it, and each of their reads takes its cache
  // line from this core.
  for (Header* const header : {&own_, &out_header()}) {
    header->signature = record.signature;
    header->rank_sum = record.rank_sum;
    header->payload_bytes = static_cast<std::uint32_t>(payload.size());
    header->failed = record.failed;
    header->mismatched = record.mismatched;
  }
  out_header().tiny_payload = own_.tiny_payload;
}

CheckRecord NodeCommunicator::record_of(int peer) const noexcept {
  const Header& header = peer == rank_ ? own_ : in_header(peer);
  return {header.signature, header.rank_sum, header.failed, header.mismatched};
}

CheckRecord NodeCommunicator::merged_records() const noexcept {
  CheckRecord merged = record_of(0);
  for (int peer = 1; peer < size_; ++peer) merged.merge(record_of(peer));
  return merged;
}

void NodeCommunicator::reduce_payloads(const Reduction& reduction, std::byte* result) {
  for (int peer = 0; peer < size_; ++peer) scratch.sources[peer] = payload_of(peer).data();
  reduce(reduction, scratch.sources, {&result, 1}, payload_of(rank_).size());
}

}  // namespace cohort::detail::comm
