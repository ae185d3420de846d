#include "rpc/agent_endpoint.hpp"

namespace cohort::detail::rpc {
namespace {

/// The agent needs rings of its own: the group reads the group's, and the agent may outlive it.
comm::Neighbours map_rings(comm::Channel& channel) {
  std::vector<int> ranks = channel.topology().sharing;
  auto segment =
      comm::map_together(channel, "Agent", ranks, ranks.size() * sizeof(comm::MessageRing)).segment;
  if (!segment) {
    ranks = {channel.rank()};
    segment = comm::Segment::anonymous(sizeof(comm::MessageRing));
  }
  return {std::move(ranks), {segment, reinterpret_cast<comm::MessageRing*>(segment->data())}};
}

class MessageList final : public comm::Endpoint::Receiver {
 public:
  explicit MessageList(std::vector<Message>& messages) noexcept : messages_(messages) {}

  void on_message(comm::ReceivedBytes&& received) override {
    Header header;
    comm::copy_bytes(&header, received.bytes.data(), sizeof(header));
    messages_.push_back({header, received.source, received.bytes.subspan(sizeof(header)),
                         std::move(received.memory)});
  }

 private:
  std::vector<Message>& messages_;
};

}  // namespace

AgentEndpoint::AgentEndpoint(comm::Channel& channel, const comm::Link& link, std::uint64_t id)
    : endpoint_(link, id, map_rings(channel), {.rings_doorbells = true, .locks_mpi = true}) {}

bool AgentEndpoint::send(int rank, const Header& header, std::span<const std::byte> list,
                         std::span<const std::byte> stream) {
  const bool is_control = header.kind >= MessageKind::clear_to_send;
  const bool is_urgent = header.awaited || header.arrays > 0 || is_control;
  {
    const std::lock_guard lock(mutex_);
    if (closed_ || (sealed_ && !is_control)) return false;
    auto& count = is_liveness(header.kind) ? liveness_messages_sent_ : messages_sent_;
    count.store(count + 1, std::memory_order_release);
    endpoint_.send(
        rank, comm::bytes_of(header), comm::bytes_at(list.data(), list.size()),
        comm::bytes_at(stream.data(), stream.size()),
        is_urgent ? comm::Endpoint::Batching::never : comm::Endpoint::Batching::in_bursts);
  }
  if (!endpoint_.idle()) end_deep_sleep();
  return true;
}

bool AgentEndpoint::flush() {
  if (endpoint_.idle()) return false;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  return lock && !closed_ && endpoint_.flush();
}

bool AgentEndpoint::receive(std::vector<Message>& messages, PollMode poll_mode) {
  if (!endpoint_.may_have_packets()) return false;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  MessageList list(messages);
  return lock && !closed_ && endpoint_.receive(list, poll_mode);
}

void AgentEndpoint::seal() {
  const std::lock_guard lock(mutex_);
  sealed_ = true;
}

void AgentEndpoint::close() {
  const auto mpi_lock = comm::lock_mpi();
  const std::lock_guard lock(mutex_);
  if (!std::exchange(closed_, true)) endpoint_.close();
}

}  // namespace cohort::detail::rpc
