#pragma once

#include <functional>
#include <map>
#include <random>

#include <cohort/rpc/erasure.hpp>

#include "rpc/agent_endpoint.hpp"
#include "rpc/device_hook.hpp"
#include "rpc/rendezvous.hpp"

namespace cohort::detail::rpc {

/// A message on its way out.
class OutgoingMessage {
 public:
  OutgoingMessage(int destination, const Source& value) noexcept
      : rank(destination), out(value.arrays), value_(value) {
    out.set_recipients(1);
  }

  /// Appends the value, which ends the stream. `hook`, unless it is null, sees the value's tensors.
  /// For a reply, `call` is the call's header: if the arguments lost a history, so have the
  /// results.
  void write_value(TensorHook* hook, const Header* call = nullptr);

  int rank;
  Header header;
  ObjectWriter out;
  std::uint64_t rendezvous_id = 0;  ///< Set by `MessageCodec::send`, if there are large arrays.

 private:
  friend class MessageCodec;

  const Source& value_;
};

/// A call or reply that has come in. Destroying it releases the remote references that it carries.
/// Its large arrays are still with the sender, which holds them until `MessageCodec::read` or
/// `MessageCodec::discard` is called.
struct IncomingMessage {
  explicit IncomingMessage(Message arrived);

  /// The bytes of its stream and of its large arrays.
  std::size_t size() const noexcept;

  Message message;
  std::uint64_t rendezvous_id = 0;
  std::vector<Payload> arrays;
  ReferenceTable references;
  DeviceHook tensors;
};

/// Carries encoded values from rank to rank: the stream in a message, and the large arrays by
/// rendezvous. Thread-safe.
class MessageCodec {
 public:
  /// Collective.
  MessageCodec(comm::Channel& channel, const comm::Link& link, std::uint64_t id);

  /// Returns false if the message was dropped, because the endpoint is sealed.
  bool send(OutgoingMessage& outgoing);

  /// Runs `decode`, and fetches the large arrays. With `fills_in_place` they are fetched
  /// afterwards, straight into the decoded value; otherwise first, into buffers. This waits for
  /// large arrays and for GPU tensors, so call it on a fiber if there are any.
  template <class Decode>
  void read(IncomingMessage& incoming, bool fills_in_place, Decode decode) {
    const auto run = [&] {
      ObjectReader in("call", incoming.message.body, incoming.arrays, incoming.message.source);
      in.set_references(incoming.references);
      in.set_tensor_hook(&incoming.tensors);
      decode(in);
    };
    incoming.rendezvous_id == 0 ? run() : read_with_arrays(incoming, fills_in_place, run);
    incoming.tensors.finish_uploads();
  }

  /// Declines the large arrays, unless they have been fetched.
  void discard(IncomingMessage& incoming);

  /// Moves everything on, and adds what has arrived to `messages`. Returns whether anything moved.
  bool poll(std::vector<Message>& messages, PollMode poll_mode);

  bool idle() const noexcept { return endpoint_.unlocked().idle() && rendezvous_.idle(); }

  /// Whether at least `limit` bytes of replies and other messages wait to leave for `rank`.
  bool is_backlogged(int rank, std::size_t limit) {
    // The totals need no locks.
    if (endpoint_.unlocked().unsent_bytes() + rendezvous_.reply_bytes() < limit) return false;
    const auto queued = [rank](const comm::Endpoint& endpoint) {
      return endpoint.unsent_bytes(rank);
    };
    return endpoint_.locked(queued) + rendezvous_.reply_bytes(rank) >= limit;
  }

  /// Whether a poll may make progress even though no sender rings the `Doorbell`.
  bool needs_polls() const noexcept {
    return !idle() || endpoint_.unlocked().may_have_packets() || scrambling_;
  }

  /// See `Engine::scramble`.
  void scramble(std::uint64_t seed, Clock::duration longest_delay);

  AgentEndpoint& endpoint() noexcept { return endpoint_; }
  const AgentEndpoint& endpoint() const noexcept { return endpoint_; }
  RendezvousTable& rendezvous() noexcept { return rendezvous_; }

 private:
  void read_with_arrays(IncomingMessage& incoming, bool fills_in_place,
                        const std::function<void()>& decode);
  void fetch(IncomingMessage& incoming);
  void delay(std::vector<Message>& messages);

  const comm::Link link_;
  AgentEndpoint endpoint_;
  RendezvousTable rendezvous_;
  std::uint64_t tag_count_ = 0;
  std::atomic<std::uint64_t> fetches_ = 0;

  std::atomic<bool> scrambling_ = false;
  std::mutex delay_mutex_;
  std::mt19937_64 random_;  // NOLINT(bugprone-random-generator-seed): `scramble` seeds it.
  Clock::duration longest_delay_{};
  std::multimap<Clock::time_point, Message> delayed_;
};

}  // namespace cohort::detail::rpc
