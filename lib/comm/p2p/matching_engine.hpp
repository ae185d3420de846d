#pragma once

#include <compare>
#include <list>
#include <map>
#include <string_view>

#include <cohort/core/dtype.hpp>

#include "comm/p2p/endpoint.hpp"
#include "comm/p2p/pending_messages.hpp"

namespace cohort::detail::comm {

/// The fixed part of a message. A payload and a text follow it.
struct MessageHeader {
  enum class Kind : std::uint8_t {
    // Matched by tag.
    send,         ///< A whole eager message, or else a request to send.
    failed_send,  ///< In place of a message that could not be prepared.
    // Answers to a request to send, matched by its id.
    clear_to_send,
    mismatch,
    failed_receive,
    // Between matching engines.
    deferred_payload,
    payload_request,
    credit,
  };

  Kind kind = Kind::send;
  DType dtype = DType::uint8;
  bool has_body : 1 = false;
  bool from_gpu : 1 = false;
  bool deferred : 1 = false;  ///< Its sender has no credit, and still holds its payload and text.
  std::int32_t tag = 0;
  std::uint64_t id = 0;  ///< Numbers the sender's messages.
  std::uint64_t fingerprint = 0;
  std::int64_t count = 0;
  std::uint64_t head_bytes = 0;
  std::uint32_t payload_bytes = 0;
  std::uint32_t credit = 0;  ///< Returned to the rank that gets this message.

  /// Whether its sender waits for no answer.
  bool is_eager() const noexcept {
    return kind <= Kind::failed_send && !has_body && head_bytes == payload_bytes;
  }
};

struct MatchedMessage {
  MessageHeader header;
  int source = 0;
  Bytes payload;
  std::string_view text;
  SharedBytes memory;  ///< Holds `payload` and `text`. Null until the message has arrived.
};

/// Matches a group's sends to its receives, over an endpoint.
///
/// A message that no receive is posted for waits in the unexpected queue. Credits bound that queue:
/// an eager message uses up some, and its receive returns them. A sender that has none sends only
/// the header, which keeps the message's place in the order. The payload follows once credit
/// returns or a receive asks for it, so receives can still take messages in any order.
///
/// Large messages go by rendezvous. Until the clear to send, MPI sees only the endpoint's own
/// memory, so a wait can be abandoned.
class MatchingEngine final : Endpoint::Receiver {
 public:
  /// The tasks below put their operation to sleep. So poll them only from within
  /// `operations.advance`, in an operation that waits for nothing else meanwhile.
  MatchingEngine(const Link& link, std::uint64_t group_id, Neighbours neighbours,
                 PendingMessages& operations);

  /// The largest payload.
  std::size_t eager_limit() const noexcept { return eager_limit_; }

  std::uint64_t next_id() noexcept { return ++last_id_; }

  /// Ends once the message will arrive with no more help from this rank.
  Task send(int destination, MessageHeader header, Bytes payload, std::string_view text);

  /// Waits for the earliest message with `tag` from `source`, which may be negative for any.
  Task receive(int source, int tag, MatchedMessage& message);
  Task receive_answer(int source, std::uint64_t id, MatchedMessage& message);

  /// Sends the data that request `id` announced. Call it after the clear to send has arrived.
  Task send_body(int destination, std::uint64_t id, IoVec pieces);

  /// Answers `request` that it is clear to send, and waits until `pieces` are filled.
  Task receive_body(const MatchedMessage& request, IoVec pieces);

  /// Moves queued messages on, and takes in those that have arrived. Do not call it from within
  /// `PendingMessages::advance`.
  void poll(PollMode poll_mode);

  /// Whether MPI holds memory of an operation.
  bool has_exposed_memory() const noexcept { return link_.open_transfers > 0; }

  Endpoint& endpoint() noexcept { return endpoint_; }

 private:
  enum class MatchBy : std::uint8_t { tag, answer_id, payload_id };

  /// Sorts messages and receives so that those that match each other are neighbours, oldest first.
  struct MatchKey {
    MatchBy by;
    std::uint64_t value;
    int source;  ///< Negative for any.
    std::uint64_t serial = 0;

    auto operator<=>(const MatchKey&) const = default;
  };

  struct PostedReceive {
    MatchedMessage* message;
    Operation* sleeper;
  };

  struct Credits {
    std::int64_t used = 0;   ///< By this rank's messages, and not yet returned.
    std::uint32_t owed = 0;  ///< For the other rank's messages that have been received.
  };

  struct DeferredSend {
    std::uint32_t cost;
    Operation* sleeper;
  };

  /// Where the chunks of a body go.
  struct IncomingBody {
    Cursor cursor;
    Operation* sleeper = nullptr;
  };

  using RankAndId = std::pair<int, std::uint64_t>;
  using DeferredSends = std::map<RankAndId, DeferredSend>;

  /// The operations that wait for the same thing from one rank. All but the first sleep.
  using WaitList = std::list<Operation*>;
  using WaitLists = std::map<int, WaitList>;
  class WaitListEntry;

  std::uint64_t transmit(int destination, MessageHeader header, Bytes payload = {},
                         Bytes text = {});
  Task defer(int destination, MessageHeader header, std::uint32_t cost);
  void resume(DeferredSends::iterator send);
  void take_credit(int source, std::uint32_t credit);
  Task take(MatchKey key, MatchedMessage& message);
  bool take_unexpected(MatchKey key, MatchedMessage& message);
  void match(MatchKey key, MatchedMessage&& message);
  void on_message(ReceivedBytes&& received) override;
  void on_chunk(int source, std::uint64_t id, const TwoPartSpan& bytes) override;

  Link link_;
  const std::size_t eager_limit_;
  const std::uint32_t credit_batch_;  ///< The most that a receiver owes before it sends it back.
  Endpoint endpoint_;
  PendingMessages& operations_;
  std::uint64_t last_id_ = 0;
  std::uint64_t last_serial_ = 0;
  std::map<MatchKey, PostedReceive> posted_;
  std::map<MatchKey, MatchedMessage> unexpected_;
  std::map<MatchKey, int> unexpected_sources_;  ///< Those matched by tag, as from any source.
  std::vector<Credits> credits_;                ///< By rank.
  DeferredSends deferred_;
  std::map<RankAndId, IncomingBody> incoming_bodies_;
  WaitLists unsent_messages_;
  WaitLists unsent_chunks_;
};

}  // namespace cohort::detail::comm
