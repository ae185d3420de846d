#include "comm/transport/shm/node_collectives.hpp"

namespace cohort::detail {
namespace {

/// Fills a lane for each other rank from its message, and returns whether any message goes on.
template <class LaneOf>
bool fill_lanes(const Host& host, std::vector<Cursor>& messages, LaneOf lane_of) {
  bool more = false;
  for (int peer = 0; peer < host.size(); ++peer) {
    if (peer == host.rank()) continue;
    messages[peer].read(lane_of(peer));
    more |= !messages[peer].at_end();
  }
  return more;
}

}  // namespace

Task host_broadcast(Host& host, Pieces data, int root, std::size_t bucket_bytes) {
  // The root fills one bucket while the others empty the one before, so even a short message is
  // cut.
  std::size_t total = 0;
  for (const Bytes piece : data) total += piece.size();
  const std::size_t quarter = std::max(round_up(total / 4, 64), std::size_t{16} << 10);
  const std::size_t bucket = std::min({bucket_bytes, host.box_bytes() / 2, quarter});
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
  std::vector<Cursor> cursors(blocks.begin(), blocks.end());
  std::size_t copied = 0;
  for (bool more = host.size() > 1; more; more = host.in_header(root).more) {
    if (host.rank() == root) {
      host.out_header().more =
          fill_lanes(host, cursors, [&](int peer) { return host.lane(host.outbox(), peer); });
    }
    auto posted = host.round();
    own.run(std::exchange(copied, copied + host.lane_bytes()), host.lane_bytes());
    co_await posted;
    if (host.rank() != root) cursors[host.rank()].write(host.lane(host.inbox(root), host.rank()));
  }
  own.run(copied);
}

Task host_all_to_all(Host& host, std::span<const Pieces> outgoing, std::span<const Pieces> incoming,
                     LocalCopy own) {
  std::vector<Cursor> sending(outgoing.begin(), outgoing.end());
  std::vector<Cursor> receiving(incoming.begin(), incoming.end());
  std::size_t copied = 0;
  // Each pair swaps lanes every round, so a rank writes to the lines that it has just read, and
  // none crosses between cores only to be overwritten. All these lanes are in boxes of one parity.
  bool swapped = false;
  for (bool more = host.size() > 1; more; more = host.anyone_has_more(), swapped = !swapped) {
    const auto lane_of = [&](int peer, bool in_my_box) {
      return in_my_box ? host.lane(host.outbox(), peer) : host.lane(host.inbox(peer), host.rank());
    };
    host.out_header().more =
        fill_lanes(host, sending, [&](int peer) { return lane_of(peer, !swapped); });
    auto posted = host.round();
    own.run(std::exchange(copied, copied + host.lane_bytes()), host.lane_bytes());
    co_await posted;
    for (int peer = 0; peer < host.size(); ++peer) {
      if (peer != host.rank()) receiving[peer].write(lane_of(peer, swapped));
    }
  }
  own.run(copied);
}

}  // namespace cohort::detail
