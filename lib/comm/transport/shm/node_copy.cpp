#include "comm/transport/shm/node_collectives.hpp"

namespace cohort::detail::comm {
namespace {

/// Fills a chunk for each other rank from its message, and returns whether any message goes on.
template <class ChunkFor>
bool fill_chunks(const NodeCommunicator& node, std::vector<Cursor>& messages, ChunkFor chunk_for) {
  bool more = false;
  for (int peer = 0; peer < node.size(); ++peer) {
    if (peer == node.rank()) continue;
    messages[peer].read(chunk_for(peer));
    more |= !messages[peer].at_end();
  }
  return more;
}

}  // namespace

Task node_broadcast(NodeCommunicator& node, IoVec data, int root, std::size_t bucket_bytes) {
  // Even a short message is split, so that the root fills a bucket while the others read the last.
  std::size_t total = 0;
  for (const Bytes piece : data) total += piece.size();
  const std::size_t quarter = std::max(round_up(total / 4, 64), std::size_t{16} << 10);
  const std::size_t bucket = std::min({bucket_bytes, node.buffer_bytes() / 2, quarter});
  Cursor cursor(data);
  while (node.size() > 1 && !cursor.at_end()) {
    if (node.rank() == root) cursor.read(node.send_buffer().first(bucket));
    co_await node.round();
    if (node.rank() != root) cursor.write(node.peer_buffer(root).first(bucket));
  }
}

Task node_gather(NodeCommunicator& node, std::span<const IoVec> blocks, bool receives,
                 LocalCopy own, int non_sender) {
  std::vector<Cursor> cursors(blocks.begin(), blocks.end());
  Cursor mine = node.rank() == non_sender ? Cursor() : cursors[node.rank()];
  std::size_t copied = 0;
  for (bool more = node.size() > 1; more; more = node.anyone_has_more()) {
    mine.read(node.send_buffer());
    node.out_header().more = !mine.at_end();
    auto posted = node.round();
    // Copies these bytes locally too, while they are in cache and the other ranks are posting.
    own.run(std::exchange(copied, copied + node.buffer_bytes()), node.buffer_bytes());
    co_await posted;
    for (int peer = 0; peer < node.size() && receives; ++peer) {
      if (peer != node.rank()) cursors[peer].write(node.peer_buffer(peer));
    }
  }
  own.run(copied);
}

Task node_scatter(NodeCommunicator& node, std::span<const IoVec> blocks, int root, LocalCopy own) {
  std::vector<Cursor> cursors(blocks.begin(), blocks.end());
  std::size_t copied = 0;
  for (bool more = node.size() > 1; more; more = node.in_header(root).more) {
    if (node.rank() == root) {
      node.out_header().more = fill_chunks(
          node, cursors, [&](int peer) { return node.rank_chunk(node.send_buffer(), peer); });
    }
    auto posted = node.round();
    own.run(std::exchange(copied, copied + node.chunk_bytes_per_rank()),
            node.chunk_bytes_per_rank());
    co_await posted;
    if (node.rank() != root)
      cursors[node.rank()].write(node.rank_chunk(node.peer_buffer(root), node.rank()));
  }
  own.run(copied);
}

Task node_all_to_all(NodeCommunicator& node, std::span<const IoVec> outgoing,
                     std::span<const IoVec> incoming, LocalCopy own) {
  std::vector<Cursor> sending(outgoing.begin(), outgoing.end());
  std::vector<Cursor> receiving(incoming.begin(), incoming.end());
  std::size_t copied = 0;
  // Each pair swaps chunks every round, so a rank writes to the lines that it has just read, and
  // none crosses between cores only to be overwritten. Those chunks all lie in the same one of
  // their owner's two slots.
  bool swapped = false;
  for (bool more = node.size() > 1; more; more = node.anyone_has_more(), swapped = !swapped) {
    const auto chunk_for = [&](int peer, bool in_my_buffer) {
      return in_my_buffer ? node.rank_chunk(node.send_buffer(), peer)
                          : node.rank_chunk(node.peer_buffer(peer), node.rank());
    };
    node.out_header().more =
        fill_chunks(node, sending, [&](int peer) { return chunk_for(peer, !swapped); });
    auto posted = node.round();
    own.run(std::exchange(copied, copied + node.chunk_bytes_per_rank()),
            node.chunk_bytes_per_rank());
    co_await posted;
    for (int peer = 0; peer < node.size(); ++peer) {
      if (peer != node.rank()) receiving[peer].write(chunk_for(peer, swapped));
    }
  }
  own.run(copied);
}

}  // namespace cohort::detail::comm
