#include <cstring>

#include "comm/transport/shm/node_collectives.hpp"
#include "comm/transport/shm/shared_arrays.hpp"

namespace cohort::detail::comm {
namespace {

/// What each rank tells the others before a reduction.
struct ReductionHeader {
  SharedAddress address;
  double weight;
  bool wants_result;
};
static_assert(sizeof(ReductionHeader) <= sizeof(NodeCommunicator::Header::tiny_payload));

ReductionHeader header_of(const NodeCommunicator& node, int peer) {
  ReductionHeader header{};
  std::memcpy(&header, node.in_header(peer).tiny_payload.data(), sizeof(header));
  return header;
}

/// The part of `data` that `rank` reduces: equal shares, cut at cache lines.
Bytes share_of(Bytes data, int rank, int size) {
  const std::size_t share = round_up((data.size() + size - 1) / size, 64);
  return clip(data, rank * share, share);
}

/// Every input is visible to all, so each rank reduces its share straight into every output.
void reduce_share_in_place(NodeCommunicator& node, Bytes input, const Reduction& reduction,
                           std::span<const double> weights) {
  const Bytes share = share_of(input, node.rank(), node.size());
  const std::uint64_t own_offset = header_of(node, node.rank()).address.offset;
  node.scratch.destinations.clear();
  for (int peer = 0; peer < node.size(); ++peer) {
    const ReductionHeader header = header_of(node, peer);
    std::byte* const theirs = share.data() - own_offset + header.address.offset;
    node.scratch.sources[peer] = theirs;
    if (header.wants_result) node.scratch.destinations.push_back(theirs);
  }
  reduce(reduction, node.scratch.sources, node.scratch.destinations, share.size(), weights);
}

/// Makes the sources `own` and what the other ranks have put in this rank's chunks.
void point_at_chunks(NodeCommunicator& node, Bytes own) {
  for (int peer = 0; peer < node.size(); ++peer) {
    const Bytes source =
        peer == node.rank() ? own : node.rank_chunk(node.peer_buffer(peer), node.rank());
    node.scratch.sources[peer] = source.data();
  }
}

/// Moves ordinary memory through the buffers, one buffer's worth of input a round. Chunk r of a
/// buffer carries a share of its owner's input to rank r, which writes the result over it. A cache
/// line thus makes one trip each way, and is never fetched only to be overwritten.
class StagedReduction {
 public:
  StagedReduction(NodeCommunicator& node, Bytes input, std::byte* output) noexcept
      : node_(node),
        input_(input),
        output_(output),
        part_bytes_(node.chunk_bytes_per_rank() * node.size()) {}

  std::size_t part_count() const noexcept {
    return (input_.size() + part_bytes_ - 1) / part_bytes_;
  }

  /// Takes the results of part `index` - 2 of the input from the send buffer, and then fills that
  /// buffer with part `index`.
  void exchange(std::size_t index) const {
    for (int peer = 0; peer < node_.size(); ++peer) {
      if (peer == node_.rank()) continue;
      std::byte* const rank_chunk = node_.rank_chunk(node_.send_buffer(), peer).data();
      if (index >= 2 && output_ != nullptr) {
        const Bytes done = share(index - 2, peer);
        copy_with_write_prefetch(output_for(done), rank_chunk, done.size());
      }
      const Bytes next = share(index, peer);
      copy_bytes(rank_chunk, next.data(), next.size());
    }
  }

  /// Reduces this rank's share of part `index`, which has just been posted.
  void reduce_share(std::size_t index, const Reduction& reduction,
                    std::span<const double> weights) const {
    const Bytes own = share(index, node_.rank());
    point_at_chunks(node_, own);
    const std::byte* foreign = nullptr;
    node_.scratch.destinations.clear();
    for (const int peer : node_.scratch.receivers) {
      node_.scratch.destinations.push_back(
          peer == node_.rank() ? output_for(own)
                               : node_.rank_chunk(node_.peer_buffer(peer), node_.rank()).data());
      if (peer != node_.rank()) foreign = node_.scratch.destinations.back();
    }
    reduce(reduction, node_.scratch.sources, node_.scratch.destinations, own.size(), weights,
           foreign);
  }

 private:
  Bytes share(std::size_t index, int rank) const noexcept {
    return share_of(clip(input_, index * part_bytes_, part_bytes_), rank, node_.size());
  }
  std::byte* output_for(Bytes part) const noexcept {
    return output_ + (part.data() - input_.data());
  }

  NodeCommunicator& node_;
  Bytes input_;
  std::byte* output_;
  std::size_t part_bytes_;
};

}  // namespace

Task node_reduce(NodeCommunicator& node, Bytes input, std::byte* output, Reduction reduction,
                 double weight) {
  if (node.size() == 1) {
    if (output == nullptr) co_return;
    if (output != input.data()) copy_bytes(output, input.data(), input.size());
    reduce_alone(reduction, Bytes(output, input.size()), weight);
    co_return;
  }

  const bool in_place = output == nullptr || output == input.data();
  const ReductionHeader own{in_place ? find_shared(input) : SharedAddress(), weight,
                            output != nullptr};
  const StagedReduction staged(node, input, output);
  if (own.address.segment == 0) staged.exchange(0);
  std::memcpy(node.out_header().tiny_payload.data(), &own, sizeof(own));
  co_await node.round();

  bool same_segment = true;
  std::span<const double> weights;
  node.scratch.receivers.clear();
  for (int peer = 0; peer < node.size(); ++peer) {
    const ReductionHeader header = peer == node.rank() ? own : header_of(node, peer);
    same_segment &= header.address.segment == own.address.segment;
    node.scratch.weights[peer] = header.weight;
    if (header.weight != 1) weights = node.scratch.weights;
    if (header.wants_result) node.scratch.receivers.push_back(peer);
  }
  if (same_segment && own.address.segment != 0) {
    reduce_share_in_place(node, input, reduction, weights);
    co_await node.round();
    co_return;
  }

  if (!same_segment) {  // Ranks whose arrays are shared have not posted their first part.
    staged.exchange(0);
    co_await node.round();
  }
  for (std::size_t index = 0; index < staged.part_count(); ++index) {
    staged.reduce_share(index, reduction, weights);
    staged.exchange(index + 1);
    co_await node.round();
  }
  staged.exchange(staged.part_count() + 1);
}

Task node_reduce_scatter(NodeCommunicator& node, std::span<const Bytes> blocks, std::byte* output,
                         Reduction reduction) {
  const int me = node.rank();
  const std::size_t rank_chunk = node.chunk_bytes_per_rank();
  const std::size_t longest = std::ranges::max(blocks, {}, &Bytes::size).size();
  for (std::size_t at = 0; at < longest; at += rank_chunk) {
    for (int peer = 0; peer < node.size(); ++peer) {
      const Bytes part = clip(blocks[peer], at, rank_chunk);
      if (peer != me)
        copy_bytes(node.rank_chunk(node.send_buffer(), peer).data(), part.data(), part.size());
    }
    co_await node.round();
    const Bytes own = clip(blocks[me], at, rank_chunk);
    if (own.empty()) continue;
    point_at_chunks(node, own);
    std::byte* const result = output + at;
    reduce(reduction, node.scratch.sources, std::span(&result, 1), own.size());
  }
}

}  // namespace cohort::detail::comm
