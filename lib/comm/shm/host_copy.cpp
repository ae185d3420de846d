#include "comm/shm/host_collectives.hpp"

namespace cohort::detail {

Task host_broadcast(Host& host, Pieces data, int root, std::size_t bucket_bytes) {
  // The root fills one bucket while the others empty the one before.
  const std::size_t bucket = std::min(bucket_bytes, host.box_bytes() / 2);
  Cursor cursor(data);
  while (host.size() > 1 && !cursor.at_end()) {
    if (host.rank() == root) cursor.read(host.outbox().first(bucket));
    co_await host.round();
    if (host.rank() != root) cursor.write(host.inbox(root).first(bucket));
  }
}

Task host_collect(Host& host, std::span<const Pieces> blocks, bool receives, LocalCopy own,
                  int silent) {
  std::vector<Cursor> cursors(blocks.begin(), blocks.end());
  Cursor mine = host.rank() == silent ? Cursor() : cursors[host.rank()];
  std::size_t copied = 0;
  for (bool more = host.size() > 1; more; more = host.anyone_has_more()) {
    mine.read(host.outbox());
    host.out_header().more = !mine.at_end();
    auto posted = host.round();
    // The same stretch is still in cache, and the other ranks need this time to post.
    own.run(std::exchange(copied, copied + host.box_bytes()), host.box_bytes());
    co_await posted;
    for (int peer = 0; peer < host.size() && receives; ++peer) {
      if (peer != host.rank()) cursors[peer].write(host.inbox(peer));
    }
  }
  own.run(copied);
}

Task host_scatter(Host& host, std::span<const Pieces> blocks, int root, LocalCopy own) {
  const bool is_root = host.rank() == root;
  std::vector<Pieces> incoming(blocks.size());
  if (!is_root) incoming[root] = blocks[host.rank()];
  co_await host_all_to_all(host, blocks.first(is_root ? blocks.size() : 0), incoming, own);
}

Task host_all_to_all(Host& host, std::span<const Pieces> outgoing, std::span<const Pieces> incoming,
                     LocalCopy own) {
  std::vector<Cursor> sending(outgoing.begin(), outgoing.end());
  std::vector<Cursor> receiving(incoming.begin(), incoming.end());
  std::size_t copied = 0;
  for (bool more = host.size() > 1; more; more = host.anyone_has_more()) {
    bool mine_go_on = false;
    for (int peer = 0; peer < std::ssize(sending); ++peer) {
      if (peer == host.rank()) continue;
      sending[peer].read(host.lane(host.outbox(), peer));
      mine_go_on |= !sending[peer].at_end();
    }
    host.out_header().more = mine_go_on;
    auto posted = host.round();
    own.run(std::exchange(copied, copied + host.lane_bytes()), host.lane_bytes());
    co_await posted;
    for (int peer = 0; peer < host.size(); ++peer) {
      if (peer != host.rank()) receiving[peer].write(host.lane(host.inbox(peer), host.rank()));
    }
  }
  own.run(copied);
}

}  // namespace cohort::detail
