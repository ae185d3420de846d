#include "comm/collectives/messages.hpp"

#include <cohort/comm/point_to_point.hpp>

#include "comm/collectives/objects/serialised_object.hpp"
#include "comm/engine/shapes.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::comm {
namespace {

using Kind = MessageHeader::Kind;

std::string in_words(const Contents& contents) {
  if (contents.fingerprint != 0) return fmt::format("an object of type {}", contents.type_name);
  return fmt::format("{} elements of {}{}", contents.count, to_string(contents.dtype),
                     contents.shape != nullptr ? " with shape " + to_string(*contents.shape) : "");
}

/// A message's text is the name of an object's type, or the bytes of an array's extents.
std::string_view text_of(const Contents& contents) {
  if (contents.shape == nullptr) return contents.type_name;
  return {reinterpret_cast<const char*>(contents.shape->begin()),
          contents.shape->size() * sizeof(std::int64_t)};
}

Shape sent_shape(const MatchedMessage& matched) {
  Shape shape;
  if (matched.header.fingerprint != 0) return shape;
  for (std::size_t at = 0; at < matched.text.size(); at += sizeof(std::int64_t)) {
    shape.push_back(0);
    copy_bytes(&shape.back(), matched.text.data() + at, sizeof(std::int64_t));
  }
  return shape;
}

bool has_contents(const MatchedMessage& matched, const Contents& expected) {
  const MessageHeader& header = matched.header;
  return header.dtype == expected.dtype && header.count == expected.count &&
         header.fingerprint == expected.fingerprint &&
         (expected.shape == nullptr || shapes_match(sent_shape(matched), *expected.shape));
}

/// Waits for the receiver's answer, and sends `pieces` if that is a clear to send.
Task send_when_asked(Channel& channel, Name name, int destination, std::uint64_t id, IoVec pieces) {
  MatchedMessage answer;
  co_await await_clear_to_send(channel, name, destination, id, answer);
  co_await channel.matching().send_body(destination, id, pieces);
}

Task answer_request(Channel& channel, const MatchedMessage& matched, Kind kind,
                    std::string_view text) {
  return channel.matching().send(matched.source, {.kind = kind, .id = matched.header.id}, {}, text);
}

}  // namespace

Task await_clear_to_send(Channel& channel, Name name, int destination, std::uint64_t id,
                         MatchedMessage& answer) {
  co_await channel.matching().receive_answer(destination, id, answer);
  if (answer.header.kind == Kind::mismatch) fail<MismatchError>("{}: {}", name.text, answer.text);
  if (answer.header.kind == Kind::failed_receive) {
    throw RemoteError(fmt::format("{}: rank {} failed: {}", name.text, destination, answer.text),
                      destination);
  }
}

Task send_message(Channel& channel, Name name, int destination, int tag, const Outgoing& message) {
  check_rank(channel, name, "destination", destination);
  MatchingEngine& matching = channel.matching();
  if (message.failure) {
    const MessageHeader header{.kind = Kind::failed_send, .tag = tag};
    const std::string text = message_of(message.failure);
    co_await matching.send(destination, header, Bytes(), text);
    std::rethrow_exception(message.failure);
  }

  const Contents& contents = message.contents;
  const bool from_gpu = message.from_gpu != nullptr;
  const MessageHeader header{.kind = Kind::send,
                             .dtype = contents.dtype,
                             .has_body = from_gpu || !message.body.empty(),
                             .from_gpu = from_gpu,
                             .tag = tag,
                             .id = matching.next_id(),
                             .fingerprint = contents.fingerprint,
                             .count = contents.count,
                             .head_bytes = message.head.size()};
  const bool eager = message.head.size() <= matching.eager_limit();
  co_await matching.send(destination, header, message.head.first(eager ? message.head.size() : 0),
                         text_of(contents));
  if (!eager)
    co_await send_when_asked(channel, name, destination, header.id, IoVec(&message.head, 1));
  if (!header.has_body) co_return;
  Task delivery = from_gpu ? message.from_gpu(header.id)
                           : send_when_asked(channel, name, destination, header.id, message.body);
  co_await delivery;
}

Task receive_message(Channel& channel, Name name, int source, int tag, Incoming& message) {
  if (source != any_source) check_rank(channel, name, "source", source);
  MatchedMessage matched;
  co_await channel.matching().receive(source, tag, matched);
  const MessageHeader& header = matched.header;
  message.source = matched.source;
  if (header.kind == Kind::failed_send) {
    throw RemoteError(
        fmt::format("{}: rank {} failed: {}", name.text, matched.source, matched.text),
        matched.source);
  }

  bool head_to_come = header.head_bytes > header.payload_bytes;
  const Contents& expected = message.contents;
  if (!message.failure && !has_contents(matched, expected)) {
    const Shape shape = sent_shape(matched);
    const Contents sent{header.dtype, header.count, header.fingerprint, matched.text,
                        shape.empty() ? nullptr : &shape};
    const std::string text =
        fmt::format("the ranks disagree. With tag {}, rank {} sends {}, but rank {} expects {}",
                    tag, matched.source, in_words(sent), channel.rank(), in_words(expected));
    if (head_to_come || header.has_body) {
      co_await answer_request(channel, matched, Kind::mismatch, text);
    } else if (header.fingerprint != 0) {
      return_references(matched.payload);  // The sender will never hear of this.
    }
    fail<MismatchError>("{}: {}", name.text, text);
  }

  std::exception_ptr failure;
  IoVec body;
  try {
    if (message.failure) std::rethrow_exception(message.failure);
    Bytes head = matched.payload;
    message.head_memory = matched.memory;
    if (head_to_come) {
      const Block block = host_pool().allocate(header.head_bytes);
      message.head_memory = block.data;
      head = Bytes(block.data.get(), header.head_bytes);
      head_to_come = false;
      co_await channel.matching().receive_body(matched, IoVec(&head, 1));
    }
    body = message.accept(head);
  } catch (...) {
    failure = std::current_exception();
  }
  if (failure) {
    const std::string text = message_of(failure);
    if (head_to_come || header.has_body)
      co_await answer_request(channel, matched, Kind::failed_receive, text);
    std::rethrow_exception(failure);
  }
  if (!header.has_body) co_return;
  Task arrival =
      message.to_gpu ? message.to_gpu(matched) : channel.matching().receive_body(matched, body);
  co_await arrival;
}

}  // namespace cohort::detail::comm
