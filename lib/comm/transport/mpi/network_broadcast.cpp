#include <cohort/core/memory.hpp>

#include "comm/transport/mpi/network.hpp"
#include "comm/transport/shm/node_collectives.hpp"

namespace cohort::detail::comm {
namespace {

// A piece this large is worth a message of its own, straight from the caller's memory.
constexpr std::size_t direct_bytes = 64 << 10;

/// One of the two buckets in flight.
class Bucket {
 public:
  explicit Bucket(Link& link) : transfer(link) {}

  /// Takes the next part of the message. Every rank cuts it at the same places.
  void take(Cursor& cursor, std::size_t limit) {
    start_ = cursor;
    packed_ = cursor.run().size() < std::min(limit, direct_bytes);
    if (!packed_) {
      bytes = clip(cursor.run(), 0, limit);
      return cursor.advance(bytes.size());
    }
    std::size_t size = 0;
    while (size < limit && !cursor.at_end() && cursor.run().size() < direct_bytes) {
      const std::size_t part = std::min(cursor.run().size(), limit - size);
      cursor.advance(part);
      size += part;
    }
    if (staging_.size < size) staging_ = host_pool().allocate(size);
    bytes = {staging_.data.get(), size};
  }

  void pack() {
    if (packed_) start_.read(bytes);
  }
  void unpack() {
    if (packed_) start_.write(bytes);
  }

  Bytes bytes;
  RequestSet transfer;

 private:
  Cursor start_;
  Block staging_;
  bool packed_ = false;
};

/// A rank's place in a binary tree over the hosts. The root stands in for its host's leader.
struct Tree {
  Tree(const Network& network, int root) {
    const int hosts = network.host_count();
    const int origin = network.host_of[root];
    const auto rank_at = [&](int place) {
      return place == 0 ? root : network.leaders[(place + origin) % hosts];
    };
    const int place = (network.host_index() - origin + hosts) % hosts;
    representative = rank_at(place);
    if (place > 0) parent = rank_at((place - 1) / 2);
    for (int child = 2 * place + 1; child <= 2 * place + 2 && child < hosts; ++child) {
      children.push_back(rank_at(child));
    }
  }

  int representative;
  int parent = -1;
  std::vector<int> children;
};

Task forward_buckets(Link& link, const Tree& tree, IoVec data, std::size_t bucket_bytes) {
  Cursor cursor(data);
  Bucket first(link);
  Bucket second(link);
  Bucket* current = &first;
  Bucket* next = &second;
  const auto fill = [&](Bucket& bucket) {
    bucket.take(cursor, bucket_bytes);
    if (tree.parent >= 0) return bucket.transfer.receive(bucket.bytes, tree.parent);
    bucket.pack();
    for (const int child : tree.children) bucket.transfer.send(bucket.bytes, child);
  };

  for (fill(*current); !current->bytes.empty(); std::swap(current, next)) {
    co_await next->transfer.finish();
    fill(*next);
    if (tree.parent < 0) continue;
    co_await current->transfer.finish();
    for (const int child : tree.children) current->transfer.send(current->bytes, child);
    current->unpack();
  }
  co_await next->transfer.finish();
}

}  // namespace

Task network_broadcast(Network& network, IoVec data, int root, std::size_t bucket_bytes) {
  const Tree tree(network, root);
  if (network.link.rank == tree.representative) {
    co_await forward_buckets(network.link, tree, data, bucket_bytes);
  }
  const auto source = std::ranges::find(network.members, tree.representative);
  co_await node_broadcast(*network.host, data, static_cast<int>(source - network.members.begin()),
                          bucket_bytes);
}

}  // namespace cohort::detail::comm
