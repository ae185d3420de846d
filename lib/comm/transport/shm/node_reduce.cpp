#include <cstring>

#include "comm/transport/shm/node_collectives.hpp"
#include "comm/transport/shm/shared_arrays.hpp"

namespace cohort::detail::comm {
namespace {

/// What each rank tells the others before a reduction.
struct Opening {
  SharedAddress address;
  double weight;
  bool wants_result;
};
static_assert(sizeof(Opening) <= sizeof(NodeCommunicator::Header::tiny_payload));

Opening opening_of(const NodeCommunicator& host, int peer) {
  Opening opening{};
  std::memcpy(&opening, host.in_header(peer).tiny_payload.data(), sizeof(opening));
  return opening;
}

/// The part of `data` that `rank` reduces: equal shares, cut at cache lines.
Bytes share_of(Bytes data, int rank, int size) {
  const std::size_t share = round_up((data.size() + size - 1) / size, 64);
  return clip(data, rank * share, share);
}

/// Every input is visible to all, so each rank reduces its share straight into every output.
void reduce_share_in_place(NodeCommunicator& host, Bytes input, const Reduction& reduction,
                           std::span<const double> weights) {
  const Bytes share = share_of(input, host.rank(), host.size());
  const std::uint64_t own_offset = opening_of(host, host.rank()).address.offset;
  host.scratch.destinations.clear();
  for (int peer = 0; peer < host.size(); ++peer) {
    const Opening opening = opening_of(host, peer);
    std::byte* const theirs = share.data() - own_offset + opening.address.offset;
    host.scratch.sources[peer] = theirs;
    if (opening.wants_result) host.scratch.destinations.push_back(theirs);
  }
  reduce(reduction, host.scratch.sources, host.scratch.destinations, share.size(), weights);
}

/// Makes the sources `own` and what the other ranks have put in this rank's chunks.
void point_at_chunks(NodeCommunicator& host, Bytes own) {
  for (int peer = 0; peer < host.size(); ++peer) {
    const Bytes source =
        peer == host.rank() ? own : host.rank_chunk(host.peer_buffer(peer), host.rank());
    host.scratch.sources[peer] = source.data();
  }
}

/// Moves ordinary memory through the buffers, one buffer's worth of input a round. Chunk r of a
/// buffer carries a share of its owner's input to rank r, which writes the result over it. A cache
/// line thus makes one trip each way, and is never fetched only to be overwritten.
class Staged {
 public:
  Staged(NodeCommunicator& host, Bytes input, std::byte* output) noexcept
      : host_(host),
        input_(input),
        output_(output),
        chunk_bytes_(host.chunk_bytes_per_rank() * host.size()) {}

  std::size_t chunk_count() const noexcept {
    return (input_.size() + chunk_bytes_ - 1) / chunk_bytes_;
  }

  /// Takes the results of part `index` - 2 of the input from the send buffer, and then fills that
  /// buffer with part `index`.
  void exchange(std::size_t index) const {
    for (int peer = 0; peer < host_.size(); ++peer) {
      if (peer == host_.rank()) continue;
      std::byte* const rank_chunk = host_.rank_chunk(host_.send_buffer(), peer).data();
      if (index >= 2 && output_ != nullptr) {
        const Bytes done = share(index - 2, peer);
        copy_claiming(output_for(done), rank_chunk, done.size());
      }
      const Bytes next = share(index, peer);
      copy_bytes(rank_chunk, next.data(), next.size());
    }
  }

  /// Reduces this rank's share of part `index`, which has just been posted.
  void reduce_share(std::size_t index, const Reduction& reduction,
                    std::span<const double> weights) const {
    const Bytes own = share(index, host_.rank());
    point_at_chunks(host_, own);
    const std::byte* foreign = nullptr;
    host_.scratch.destinations.clear();
    for (const int peer : host_.scratch.receivers) {
      host_.scratch.destinations.push_back(
          peer == host_.rank() ? output_for(own)
                               : host_.rank_chunk(host_.peer_buffer(peer), host_.rank()).data());
      if (peer != host_.rank()) foreign = host_.scratch.destinations.back();
    }
    reduce(reduction, host_.scratch.sources, host_.scratch.destinations, own.size(), weights,
           foreign);
  }

 private:
  Bytes share(std::size_t index, int rank) const noexcept {
    return share_of(clip(input_, index * chunk_bytes_, chunk_bytes_), rank, host_.size());
  }
  std::byte* output_for(Bytes part) const noexcept {
    return output_ + (part.data() - input_.data());
  }

  NodeCommunicator& host_;
  Bytes input_;
  std::byte* output_;
  std::size_t chunk_bytes_;
};

}  // namespace

Task host_reduce(NodeCommunicator& host, Bytes input, std::byte* output, Reduction reduction,
                 double weight) {
  if (host.size() == 1) {
    if (output == nullptr) co_return;
    if (output != input.data()) copy_bytes(output, input.data(), input.size());
    reduce_alone(reduction, Bytes(output, input.size()), weight);
    co_return;
  }

  const bool reachable = output == nullptr || output == input.data();
  const Opening own{reachable ? find_shared(input) : SharedAddress(), weight, output != nullptr};
  const Staged staged(host, input, output);
  if (own.address.segment == 0) staged.exchange(0);
  std::memcpy(host.out_header().tiny_payload.data(), &own, sizeof(own));
  co_await host.round();

  bool alike = true;
  std::span<const double> weights;
  host.scratch.receivers.clear();
  for (int peer = 0; peer < host.size(); ++peer) {
    const Opening opening = peer == host.rank() ? own : opening_of(host, peer);
    alike &= opening.address.segment == own.address.segment;
    host.scratch.weights[peer] = opening.weight;
    if (opening.weight != 1) weights = host.scratch.weights;
    if (opening.wants_result) host.scratch.receivers.push_back(peer);
  }
  if (alike && own.address.segment != 0) {
    reduce_share_in_place(host, input, reduction, weights);
    co_await host.round();
    co_return;
  }

  if (!alike) {  // Ranks whose arrays are shared have not posted their first part.
    staged.exchange(0);
    co_await host.round();
  }
  for (std::size_t index = 0; index < staged.chunk_count(); ++index) {
    staged.reduce_share(index, reduction, weights);
    staged.exchange(index + 1);
    co_await host.round();
  }
  staged.exchange(staged.chunk_count() + 1);
}

Task host_reduce_scatter(NodeCommunicator& host, std::span<const Bytes> blocks, std::byte* output,
                         Reduction reduction) {
  const int me = host.rank();
  const std::size_t rank_chunk = host.chunk_bytes_per_rank();
  const std::size_t longest = std::ranges::max(blocks, {}, &Bytes::size).size();
  for (std::size_t at = 0; at < longest; at += rank_chunk) {
    for (int peer = 0; peer < host.size(); ++peer) {
      const Bytes part = clip(blocks[peer], at, rank_chunk);
      if (peer != me)
        copy_bytes(host.rank_chunk(host.send_buffer(), peer).data(), part.data(), part.size());
    }
    co_await host.round();
    const Bytes own = clip(blocks[me], at, rank_chunk);
    if (own.empty()) continue;
    point_at_chunks(host, own);
    std::byte* const result = output + at;
    reduce(reduction, host.scratch.sources, std::span(&result, 1), own.size());
  }
}

}  // namespace cohort::detail::comm
