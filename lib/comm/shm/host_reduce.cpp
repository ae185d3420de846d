#include <cstring>

#include "comm/shm/host_collectives.hpp"
#include "comm/shm/shared_arrays.hpp"

namespace cohort::detail {
namespace {

/// What each rank tells the others before a reduction.
struct Opening {
  SharedAddress address;
  double weight;
  bool wants_result;
};
static_assert(sizeof(Opening) <= sizeof(Host::Header::tiny_payload));

Opening opening_of(const Host& host, int peer) {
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
void reduce_share_in_place(Host& host, Bytes input, const Reduction& reduction,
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

/// Makes the sources `own` and what the other ranks have put in this rank's lanes.
void point_at_lanes(Host& host, Bytes own) {
  for (int peer = 0; peer < host.size(); ++peer) {
    const Bytes source = peer == host.rank() ? own : host.lane(host.inbox(peer), host.rank());
    host.scratch.sources[peer] = source.data();
  }
}

/// A pipeline with one round a chunk. Lane r of an outbox carries rank r's share of this chunk;
/// the rank's own lane, which would be idle, carries its result for the chunk before.
Task reduce_staged(Host& host, Bytes input, std::byte* output, Reduction reduction,
                   std::span<const double> weights) {
  const int me = host.rank();
  const int size = host.size();
  const std::size_t chunk_bytes = host.lane_bytes() * size;
  Bytes previous;
  for (std::size_t at = 0; at < input.size() || !previous.empty(); at += chunk_bytes) {
    const Bytes chunk = clip(input, at, chunk_bytes);
    for (int peer = 0; peer < size; ++peer) {
      const Bytes share = share_of(chunk, peer, size);
      if (peer != me) copy_bytes(host.lane(host.outbox(), peer).data(), share.data(), share.size());
    }
    co_await host.round();

    const Bytes own = share_of(chunk, me, size);
    point_at_lanes(host, own);
    std::array<std::byte*, 2> results{host.lane(host.outbox(), me).data(), nullptr};
    if (output != nullptr) results[1] = output + (own.data() - input.data());
    reduce(reduction, host.scratch.sources, std::span(results).first(output != nullptr ? 2 : 1),
           own.size(), weights);

    for (int peer = 0; peer < size && output != nullptr && !previous.empty(); ++peer) {
      const Bytes share = share_of(previous, peer, size);
      if (peer == me) continue;
      copy_bytes(output + (share.data() - input.data()), host.lane(host.inbox(peer), peer).data(),
                 share.size());
    }
    previous = chunk;
  }
}

}  // namespace

Task host_reduce(Host& host, Bytes input, std::byte* output, Reduction reduction, double weight) {
  if (host.size() == 1) {
    if (output == nullptr) co_return;
    if (output != input.data()) copy_bytes(output, input.data(), input.size());
    reduce_alone(reduction, Bytes(output, input.size()), weight);
    co_return;
  }

  const bool reachable = output == nullptr || output == input.data();
  const Opening own{reachable ? find_shared(input) : SharedAddress(), weight, output != nullptr};
  std::memcpy(host.out_header().tiny_payload.data(), &own, sizeof(own));
  co_await host.round();

  bool in_place = own.address.segment != 0;
  std::span<const double> weights;
  for (int peer = 0; peer < host.size(); ++peer) {
    const Opening opening = opening_of(host, peer);
    in_place &= opening.address.segment == own.address.segment;
    host.scratch.weights[peer] = opening.weight;
    if (opening.weight != 1) weights = host.scratch.weights;
  }
  if (in_place) {
    reduce_share_in_place(host, input, reduction, weights);
    co_await host.round();
  } else {
    co_await reduce_staged(host, input, output, reduction, weights);
  }
}

Task host_reduce_scatter(Host& host, std::span<const Bytes> blocks, std::byte* output,
                         Reduction reduction) {
  const int me = host.rank();
  const std::size_t lane = host.lane_bytes();
  const std::size_t longest = std::ranges::max(blocks, {}, &Bytes::size).size();
  for (std::size_t at = 0; at < longest; at += lane) {
    for (int peer = 0; peer < host.size(); ++peer) {
      const Bytes part = clip(blocks[peer], at, lane);
      if (peer != me) copy_bytes(host.lane(host.outbox(), peer).data(), part.data(), part.size());
    }
    co_await host.round();
    const Bytes own = clip(blocks[me], at, lane);
    if (own.empty()) continue;
    point_at_lanes(host, own);
    std::byte* const result = output + at;
    reduce(reduction, host.scratch.sources, std::span(&result, 1), own.size());
  }
}

}  // namespace cohort::detail
