#include "comm/p2p/endpoint.hpp"

#include <random>
#include <thread>

#include "comm/runtime/bootstrap.hpp"
#include "comm/transport/mpi/communicator.hpp"
#include "comm/transport/mpi/process.hpp"
#include "support/mpi_test.hpp"

namespace cohort::test {
namespace {

using detail::comm::Channel, detail::comm::Communicator, detail::PollMode, detail::comm::Endpoint,
    detail::comm::MessageRing;
using detail::comm::clip;

/// The `index`th message of a rank. The sizes lie around those of words and of packets.
std::vector<std::byte> message_of_rank(int source, int index) {
  std::minstd_rand random(1000 * source + index + 1);
  random.discard(2);
  std::vector<std::byte> bytes(random() % (index % 8 == 0 ? 9000 : 40));
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

struct Checker final : Endpoint::Receiver {
  void on_message(detail::comm::ReceivedBytes&& message) override {
    const int index = counts[message.source]++;
    EXPECT_TRUE(std::ranges::equal(message.bytes, message_of_rank(message.source, index)))
        << "message " << index << " of rank " << message.source;
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(message.bytes.data()) % 8, 0U);
  }

  std::vector<int> counts = std::vector<int>(world().size());
};

TEST(Endpoints, DeliversMessagesOfAnySizeWholeAndInOrder) {
  constexpr int count = 300;
  Channel& channel = channel_of(world());
  for (const std::size_t packet_bytes : {21, 1000, 32 << 10}) {
    const Communicator comm = channel.duplicate_comm("test");
    const std::vector<int>& ranks = channel.topology().sharing;
    const auto segment =
        map_together(channel, "test", ranks, ranks.size() * sizeof(MessageRing)).segment;
    detail::comm::Neighbours neighbours;
    if (segment) neighbours = {ranks, {segment, reinterpret_cast<MessageRing*>(segment->data())}};
    Endpoint endpoint({comm.get(), me(), world().size(), channel.link().max_message_bytes},
                      packet_bytes, neighbours, {.packet_bytes = packet_bytes, .locks_mpi = true});
    endpoint.set_burst_gap(std::chrono::hours(1));
    Checker checker;
    for (int index = 0; index < count; ++index) {
      std::vector<std::byte> bytes = message_of_rank(me(), index);
      for (int rank = 0; rank < world().size(); ++rank) {
        endpoint.send(rank, clip(bytes, 0, 3), clip(bytes, 3, 10), clip(bytes, 13, bytes.size()),
                      index % 50 == 0 ? Endpoint::Batching::never : Endpoint::Batching::in_bursts);
      }
    }
    const auto is_done = [&] {
      return endpoint.idle() && std::ranges::count(checker.counts, count) == world().size();
    };
    while (!is_done()) {
      const bool sent = endpoint.flush();
      if (!endpoint.receive(checker, PollMode::thorough) && !sent) std::this_thread::yield();
    }
    barrier(world());
    const auto lock = detail::comm::lock_mpi();
    endpoint.close();
  }
}

}  // namespace
}  // namespace cohort::test
