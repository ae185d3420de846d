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

Task host_all_gather(Host& host, std::span<const Pieces> blocks) {
  std::vector<Cursor> cursors(blocks.begin(), blocks.end());
  while (host.size() > 1 && !std::ranges::all_of(cursors, &Cursor::at_end)) {
    cursors[host.rank()].read(host.outbox());
    co_await host.round();
    for (int peer = 0; peer < host.size(); ++peer) {
      if (peer != host.rank()) cursors[peer].write(host.inbox(peer));
    }
  }
}

}  // namespace cohort::detail
