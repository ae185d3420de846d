#include "comm/transport/mpi/network.hpp"

namespace cohort::detail::comm {
namespace {

// More peers at once would only queue in the network.
constexpr int peers_in_flight = 32;

/// Waits for a transfer, making the local copy a piece at a time so that MPI keeps moving.
Task finish_copying(RequestSet& transfer, LocalCopy& own) {
  constexpr std::size_t piece = 256 << 10;
  for (std::size_t at = 0; at < own.from.size(); at += piece) {
    transfer.test();
    own.run(at, piece);
  }
  own = {};
  co_await transfer.finish();
}

}  // namespace

// Bruck's pattern: log P rounds, in each of which a rank doubles the run of blocks that it holds.
// Blocks land where they belong, so nothing is staged or rotated.
Task network_all_gather(Link& link, std::span<const IoVec> blocks, LocalCopy own) {
  RequestSet transfer(link);
  const int size = link.size;
  std::vector<Bytes> run;
  const auto run_from = [&](int first, int count) {
    if (count == 1) return blocks[first];
    run.clear();
    for (int i = 0; i < count; ++i) {
      const IoVec block = blocks[(first + i) % size];
      run.insert(run.end(), block.begin(), block.end());
    }
    return IoVec(run);
  };
  for (int held = 1; held < size; held *= 2) {
    const int source = (link.rank + held) % size;
    const int count = std::min(held, size - held);
    transfer.receive(run_from(source, count), source);
    transfer.send(run_from(link.rank, count), (link.rank - held + size) % size);
    co_await finish_copying(transfer, own);
  }
}

Task network_gather(Link& link, std::span<const IoVec> blocks, int root, LocalCopy own) {
  RequestSet transfer(link);
  if (link.rank != root) transfer.send(blocks[link.rank], root);
  for (int peer = 0; peer < link.size && link.rank == root; ++peer) {
    if (peer != root) transfer.receive(blocks[peer], peer);
  }
  co_await finish_copying(transfer, own);
}

Task network_scatter(Link& link, std::span<const IoVec> blocks, int root, LocalCopy own) {
  RequestSet transfer(link);
  if (link.rank != root) transfer.receive(blocks[link.rank], root);
  for (int peer = 0; peer < link.size && link.rank == root; ++peer) {
    if (peer != root) transfer.send(blocks[peer], peer);
  }
  co_await finish_copying(transfer, own);
}

Task network_all_to_all(Link& link, std::span<const IoVec> outgoing,
                        std::span<const IoVec> incoming, LocalCopy own) {
  RequestSet transfer(link);
  for (int distance = 1; distance < link.size; ++distance) {
    const int source = (link.rank - distance + link.size) % link.size;
    const int destination = (link.rank + distance) % link.size;
    transfer.receive(incoming[source], source);
    transfer.send(outgoing[destination], destination);
    if (distance % peers_in_flight == 0) co_await transfer.finish();
  }
  co_await finish_copying(transfer, own);
}

}  // namespace cohort::detail::comm
