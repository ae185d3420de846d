#include "comm/p2p/matching_engine.hpp"

#include <algorithm>
#include <array>
#include <cassert>

namespace cohort::detail::comm {
namespace {

using MessageKind = MessageHeader::Kind;

constexpr std::size_t text_limit = 1024;

/// Several fit in a ring, so that the sender fills one while the receiver empties another.
constexpr std::size_t chunk_bytes = 32 << 10;

constexpr int anyone = -1;

/// Keeps concurrent transfers between two ranks apart. MPI promises tags up to 32767.
int transfer_tag(std::uint64_t id) { return first_message_tag + static_cast<int>(id % 32000); }

/// About the memory that a message takes in the unexpected queue.
std::uint32_t credit_cost(std::size_t payload_and_text_bytes) noexcept {
  return static_cast<std::uint32_t>(payload_and_text_bytes) + 320;
}

/// A sender has five batches of credit for each rank. The receiver may owe it one, so four are
/// certain: its share of 64 MiB, or 256 KiB in a large group.
constexpr int batches_of_credit = 5;
std::uint32_t credit_batch_for(int ranks) noexcept {
  return static_cast<std::uint32_t>(std::max((64 << 20) / ranks, 256 << 10) / 4);
}

/// An entry in a map, which goes when its task ends or is cancelled, if it has not before.
template <class Map>
class ScopedEntry {
 public:
  ScopedEntry(Map& map, const typename Map::key_type& key, const typename Map::mapped_type& value)
      : map_(map), key_(key), value_(map.emplace(key, value).first->second) {}
  ScopedEntry(const ScopedEntry&) = delete;
  ScopedEntry& operator=(const ScopedEntry&) = delete;
  ~ScopedEntry() { map_.erase(key_); }

  auto* operator->() const noexcept { return &value_; }

 private:
  Map& map_;
  typename Map::key_type key_;
  typename Map::mapped_type& value_;
};

/// The oldest entry with `key`, whatever its serial, or the end.
template <class Map>
auto oldest(Map& map, typename Map::key_type key) {
  key.serial = 0;
  const auto entry = map.lower_bound(key);
  if (entry != map.end()) key.serial = entry->first.serial;
  return entry != map.end() && entry->first == key ? entry : map.end();
}

}  // namespace

class MatchingEngine::WaitListEntry {
 public:
  WaitListEntry(WaitLists& lists, int rank, PendingMessages& operations)
      : lists_(lists), list_(lists.try_emplace(rank).first), operations_(operations) {
    WaitList& list = list_->second;
    place_ = list.insert(list.end(), nullptr);
    if (!is_first()) *place_ = &operations.put_to_sleep();
  }
  WaitListEntry(const WaitListEntry&) = delete;
  WaitListEntry& operator=(const WaitListEntry&) = delete;

  ~WaitListEntry() {
    WaitList& list = list_->second;
    const bool was_first = is_first();
    list.erase(place_);
    if (list.empty()) {
      lists_.erase(list_);
    } else if (was_first) {
      operations_.wake(*list.front());
    }
  }

  bool is_first() const noexcept { return place_ == list_->second.begin(); }

 private:
  WaitLists& lists_;
  WaitLists::iterator list_;
  PendingMessages& operations_;
  WaitList::iterator place_;
};

// An eager message costs copies and saves a round trip, which is worth more between hosts. The
// largest fits one packet.
MatchingEngine::MatchingEngine(const Link& link, std::uint64_t group_id, Neighbours neighbours,
                               PendingMessages& operations)
    : link_(link),
      eager_limit_(std::ssize(neighbours.ranks) < link.size ? 128 << 10 : 64 << 10),
      credit_batch_(credit_batch_for(link.size)),
      endpoint_(link, group_id, std::move(neighbours),
                {.packet_bytes = eager_limit_ + 2 * text_limit}),
      operations_(operations),
      credits_(link.size) {}

std::uint64_t MatchingEngine::transmit(int destination, MessageHeader header, Bytes payload,
                                       Bytes text) {
  header.credit = std::exchange(credits_[destination].owed, 0);
  return endpoint_.send(destination, bytes_of(header), payload, text);
}

Task MatchingEngine::send(int destination, MessageHeader header, Bytes payload,
                          std::string_view text) {
  assert(payload.size() <= eager_limit_);
  const Bytes words = bytes_at(text.data(), std::min(text.size(), text_limit));
  header.payload_bytes = static_cast<std::uint32_t>(payload.size());
  if (header.is_eager()) {
    const std::uint32_t cost = credit_cost(payload.size() + words.size());
    if (credits_[destination].used < std::int64_t{credit_batch_} * batches_of_credit) {
      credits_[destination].used += cost;
    } else {
      header.id = next_id();
      co_await defer(destination, header, cost);
      header.kind = MessageKind::deferred_payload;
    }
  }
  const std::uint64_t end_offset = transmit(destination, header, payload, words);
  if (endpoint_.has_sent(destination, end_offset)) co_return;
  // Messages leave in order, so only the first is worth asking about.
  const WaitListEntry entry(unsent_messages_, destination, operations_);
  co_await until([&] { return entry.is_first() && endpoint_.has_sent(destination, end_offset); });
}

/// Sends the header alone, and waits until the payload may follow and its credit has been taken.
Task MatchingEngine::defer(int destination, MessageHeader header, std::uint32_t cost) {
  header.deferred = true;
  transmit(destination, header);
  const RankAndId key(destination, header.id);
  const ScopedEntry entry(deferred_, key, DeferredSend{cost, &operations_.put_to_sleep()});
  co_await until([&] { return !deferred_.contains(key); });
}

void MatchingEngine::resume(DeferredSends::iterator send) {
  credits_[send->first.first].used += send->second.cost;
  operations_.wake(*send->second.sleeper);
  deferred_.erase(send);
}

void MatchingEngine::take_credit(int source, std::uint32_t credit) {
  std::int64_t& used = credits_[source].used;
  used -= credit;
  assert(used >= 0);
  while (!deferred_.empty() && used < std::int64_t{credit_batch_} * batches_of_credit) {
    const auto send = deferred_.lower_bound({source, 0});
    if (send == deferred_.end() || send->first.first != source) return;
    resume(send);
  }
}

Task MatchingEngine::receive(int source, int tag, MatchedMessage& message) {
  MatchKey key{MatchBy::tag, static_cast<std::uint64_t>(tag), std::max(source, anyone)};
  if (!take_unexpected(key, message)) {
    key.serial = ++last_serial_;
    Operation& sleeper = operations_.put_to_sleep();
    sleeper.message.cancellable = true;
    const ScopedEntry entry(posted_, key, PostedReceive{&message, &sleeper});
    co_await until([&message] { return message.memory != nullptr; });
  }
  if (message.header.deferred) {
    const MessageHeader header = message.header;
    const MatchKey payload{MatchBy::payload_id, header.id, message.source};
    if (!take_unexpected(payload, message)) {
      transmit(payload.source, {.kind = MessageKind::payload_request, .id = header.id});
      co_await take(payload, message);
    }
    message.header = header;
  }
  if (!message.header.is_eager()) co_return;
  std::uint32_t& owed = credits_[message.source].owed;
  owed += credit_cost(message.payload.size() + message.text.size());
  if (owed >= credit_batch_) transmit(message.source, {.kind = MessageKind::credit});
}

Task MatchingEngine::receive_answer(int source, std::uint64_t id, MatchedMessage& message) {
  return take({MatchBy::answer_id, id, source}, message);
}

Task MatchingEngine::take(MatchKey key, MatchedMessage& message) {
  message = {};
  if (take_unexpected(key, message)) co_return;
  key.serial = ++last_serial_;
  const ScopedEntry entry(posted_, key, PostedReceive{&message, &operations_.put_to_sleep()});
  co_await until([&message] { return message.memory != nullptr; });
}

bool MatchingEngine::take_unexpected(MatchKey key, MatchedMessage& message) {
  if (key.source == anyone) {
    const auto first = oldest(unexpected_sources_, key);
    if (first == unexpected_sources_.end()) return false;
    key.source = first->second;
  }
  const auto entry = oldest(unexpected_, key);
  if (entry == unexpected_.end()) return false;
  unexpected_sources_.erase({key.by, key.value, anyone, entry->first.serial});
  message = std::move(entry->second);
  unexpected_.erase(entry);
  return true;
}

/// Gives `message` to the oldest receive that fits, or keeps it for a later one.
void MatchingEngine::match(MatchKey key, MatchedMessage&& message) {
  key.serial = ++last_serial_;
  const MatchKey from_anyone{key.by, key.value, anyone, key.serial};
  auto posted = oldest(posted_, key);
  const auto wildcard = oldest(posted_, from_anyone);
  if (wildcard != posted_.end() &&
      (posted == posted_.end() || wildcard->first.serial < posted->first.serial)) {
    posted = wildcard;
  }
  if (posted == posted_.end()) {
    unexpected_.emplace(key, std::move(message));
    if (key.by == MatchBy::tag) unexpected_sources_.emplace(from_anyone, key.source);
    return;
  }
  *posted->second.message = std::move(message);
  operations_.wake(*posted->second.sleeper);
  posted_.erase(posted);
}

void MatchingEngine::on_message(ReceivedBytes&& received) {
  const int source = received.source;
  MessageHeader header;
  copy_bytes(&header, received.bytes.data(), sizeof(header));
  if (header.credit > 0) take_credit(source, header.credit);
  if (header.kind == MessageKind::credit) return;
  if (header.kind == MessageKind::payload_request) {
    // Credit may have let the payload go already.
    if (const auto send = deferred_.find({source, header.id}); send != deferred_.end())
      resume(send);
    return;
  }

  MatchKey key{MatchBy::tag, static_cast<std::uint64_t>(header.tag), source};
  if (header.kind > MessageKind::failed_send) {
    const bool is_payload = header.kind == MessageKind::deferred_payload;
    key = {is_payload ? MatchBy::payload_id : MatchBy::answer_id, header.id, source};
  }
  const Bytes rest = received.bytes.subspan(sizeof(header));
  const Bytes payload = clip(rest, 0, header.payload_bytes);
  const Bytes text = rest.subspan(payload.size());
  match(key, {header,
              source,
              payload,
              {reinterpret_cast<const char*>(text.data()), text.size()},
              std::move(received.memory)});
}

Task MatchingEngine::send_body(int destination, std::uint64_t id, IoVec pieces) {
  if (!endpoint_.is_neighbour(destination)) {
    RequestSet transfer(link_, transfer_tag(id));
    transfer.send(pieces, destination);
    co_await transfer.finish();
    co_return;
  }
  for (Cursor cursor(pieces); !cursor.at_end();) {
    const Bytes chunk = clip(cursor.run(), 0, chunk_bytes);
    const auto try_send = [&] { return endpoint_.try_send_chunk(destination, id, chunk); };
    if (unsent_chunks_.contains(destination) || !try_send()) {
      const WaitListEntry entry(unsent_chunks_, destination, operations_);
      co_await until([&] { return entry.is_first() && try_send(); });
    }
    cursor.advance(chunk.size());
  }
}

Task MatchingEngine::receive_body(const MatchedMessage& request, IoVec pieces) {
  const MessageHeader clear{.kind = MessageKind::clear_to_send, .id = request.header.id};
  if (!endpoint_.is_neighbour(request.source)) {
    RequestSet transfer(link_, transfer_tag(clear.id));
    transfer.receive(pieces, request.source);
    co_await send(request.source, clear, Bytes(), "");
    co_await transfer.finish();
    co_return;
  }
  const ScopedEntry body(incoming_bodies_, RankAndId(request.source, clear.id),
                         IncomingBody{Cursor(pieces)});
  co_await send(request.source, clear, Bytes(), "");
  if (body->cursor.at_end()) co_return;
  body->sleeper = &operations_.put_to_sleep();
  co_await until([&body] { return body->cursor.at_end(); });
}

void MatchingEngine::on_chunk(int source, std::uint64_t id, const TwoPartSpan& bytes) {
  const auto entry = incoming_bodies_.find({source, id});
  if (entry == incoming_bodies_.end()) return;  // Its receive has timed out.
  IncomingBody& body = entry->second;
  body.cursor.write(bytes.first);
  body.cursor.write(bytes.second);
  if (body.cursor.at_end() && body.sleeper != nullptr) operations_.wake(*body.sleeper);
}

void MatchingEngine::poll(PollMode poll_mode) {
  const bool sent = endpoint_.flush();
  if (endpoint_.receive(*this, poll_mode) || sent) Task::note_progress();
}

}  // namespace cohort::detail::comm
