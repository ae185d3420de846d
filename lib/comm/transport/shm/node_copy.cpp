#include "comm/transport/shm/node_collectives.hpp"

namespace cohort::detail::comm {
namespace {

/// Fills a chunk for each other rank from its message, and returns whether any message goes on.
template <class ChunkFor>
bool fill_chunks(const NodeCommunicator& host, std::vector<Cursor>& messages, ChunkFor chunk_for) {
  bool more = false;
  for (int peer = 0; peer < host.size(); ++peer) {
    if (peer == host.rank()) continue;
    messages[peer].read(chunk_for(peer));
    more |= !messages[peer].at_end();
  }
  return more;
}

}  // namespace

Task host_broadcast(NodeCommunicator& host, IoVec data, int root, std::size_t bucket_bytes) {
  // The root fills one bucket while the others empty the one before, so even a short message is
  // cut.
  std::size_t total = 0;
  for (const Bytes piece : data) total += piece.size();
  const std::size_t quarter = std::max(round_up(total / 4, 64), std::size_t{16} << 10);
  const std::size_t bucket = std::min({bucket_bytes, host.buffer_bytes() / 2, quarter});
  Cursor cursor(data);
  while (host.size() > 1 && !cursor.at_end()) {
    if (host.rank() == root) cursor.read(host.send_buffer().first(bucket));
    co_await host.round();
    if (host.rank() != root) cursor.write(host.peer_buffer(root).first(bucket));
  }
}

Task host_collect(NodeCommunicator& host, std::span<const IoVec> blocks, bool receives,
                  LocalCopy own, int silent) {
  std::vector<Cursor> cursors(blocks.begin(), blocks.end());
  Cursor mine = host.rank() == silent ? Cursor() : cursors[host.rank()];
  std::size_t copied = 0;
  for (bool more = host.size() > 1; more; more = host.anyone_has_more()) {
    mine.read(host.send_buffer());
    host.out_header().more = !mine.at_end();
    auto posted = host.round();
    // The same stretch is still in cache, and the other ranks need this time to post.
    own.run(std::exchange(copied, copied + host.buffer_bytes()), host.buffer_bytes());
    co_await posted;
    for (int peer = 0; peer < host.size() && receives; ++peer) {
      if (peer != host.rank()) cursors[peer].write(host.peer_buffer(peer));
    }
  }
  own.run(copied);
}

Task host_scatter(NodeCommunicator& host, std::span<const IoVec> blocks, int root, LocalCopy own) {
  std::vector<Cursor> cursors(blocks.begin(), blocks.end());
  std::size_t copied = 0;
  for (bool more = host.size() > 1; more; more = host.in_header(root).more) {
    if (host.rank() == root) {
      host.out_header().more = fill_chunks(
          host, cursors, [&](int peer) { return host.rank_chunk(host.send_buffer(), peer); });
    }
    auto posted = host.round();
    own.run(std::exchange(copied, copied + host.chunk_bytes_per_rank()),
            host.chunk_bytes_per_rank());
    co_await posted;
    if (host.rank() != root)
      cursors[host.rank()].write(host.rank_chunk(host.peer_buffer(root), host.rank()));
  }
  own.run(copied);
}

Task host_all_to_all(NodeCommunicator& host, std::span<const IoVec> outgoing,
                     std::span<const IoVec> incoming, LocalCopy own) {
  std::vector<Cursor> sending(outgoing.begin(), outgoing.end());
  std::vector<Cursor> receiving(incoming.begin(), incoming.end());
  std::size_t copied = 0;
  // Each pair swaps chunks every round, so a rank writes to the lines that it has just read, and
  // none crosses between cores only to be overwritten. Those chunks all lie in the same one of
  // their owner's two slots.
  bool swapped = false;
  for (bool more = host.size() > 1; more; more = host.anyone_has_more(), swapped = !swapped) {
    const auto chunk_for = [&](int peer, bool in_my_buffer) {
      return in_my_buffer ? host.rank_chunk(host.send_buffer(), peer)
                          : host.rank_chunk(host.peer_buffer(peer), host.rank());
    };
    host.out_header().more =
        fill_chunks(host, sending, [&](int peer) { return chunk_for(peer, !swapped); });
    auto posted = host.round();
    own.run(std::exchange(copied, copied + host.chunk_bytes_per_rank()),
            host.chunk_bytes_per_rank());
    co_await posted;
    for (int peer = 0; peer < host.size(); ++peer) {
      if (peer != host.rank()) receiving[peer].write(chunk_for(peer, swapped));
    }
  }
  own.run(copied);
}

}  // namespace cohort::detail::comm
