#include "comm/collectives/messages.hpp"

#include <cohort/comm/point_to_point.hpp>

#include "comm/collectives/objects/serialised_object.hpp"
#include "comm/engine/shapes.hpp"
#include "core/error/report.hpp"

namespace cohort::detail {
namespace {

using Kind = Envelope::Kind;

std::string in_words(const Contents& contents) {
  if (contents.fingerprint != 0) return fmt::format("an object of type {}", contents.type_name);
  return fmt::format("{} elements of {}{}", contents.count, to_string(contents.dtype),
                     contents.shape != nullptr ? " with shape " + to_string(*contents.shape) : "");
}

/// An offer's text is the name of an object's type, or the bytes of an array's extents.
std::string_view offer_text(const Contents& contents) {
  if (contents.shape == nullptr) return contents.type_name;
  return {reinterpret_cast<const char*>(contents.shape->begin()),
          contents.shape->size() * sizeof(std::int64_t)};
}

Shape offered_shape(const Letter& offer) {
  Shape shape;
  if (offer.envelope().fingerprint != 0) return shape;
  for (std::size_t at = 0; at < offer.text().size(); at += sizeof(std::int64_t)) {
    shape.push_back(0);
    copy_bytes(&shape.back(), offer.text().data() + at, sizeof(std::int64_t));
  }
  return shape;
}

bool offer_matches(const Letter& letter, const Contents& expected) {
  const Envelope& offer = letter.envelope();
  return offer.dtype == expected.dtype && offer.count == expected.count &&
         offer.fingerprint == expected.fingerprint &&
         (expected.shape == nullptr || shapes_match(offered_shape(letter), *expected.shape));
}

/// Waits for the receiver's answer, and sends `pieces` if it is a go-ahead.
Task send_when_asked(Channel& channel, Name name, int destination, std::uint64_t id,
                     Pieces pieces) {
  Letter answer;
  co_await await_go_ahead(channel, name, destination, id, answer);
  co_await channel.mailbox().deliver(destination, id, pieces);
}

Task answer_offer(Channel& channel, const Letter& offer, Kind kind, std::string_view text) {
  const Envelope envelope{.kind = kind, .id = offer.envelope().id};
  co_await channel.mailbox().post(offer.source, envelope, Bytes(), text);
}

}  // namespace

Task await_go_ahead(Channel& channel, Name name, int destination, std::uint64_t id,
                    Letter& answer) {
  co_await channel.mailbox().take_answer(destination, id, answer);
  if (answer.envelope().kind == Kind::mismatch)
    fail<MismatchError>("{}: {}", name.text, answer.text());
  if (answer.envelope().kind == Kind::refusal) {
    throw RemoteError(fmt::format("{}: rank {} failed: {}", name.text, destination, answer.text()),
                      destination);
  }
}

Task send_message(Channel& channel, Name name, int destination, int tag, const Outgoing& message) {
  check_rank(channel, name, "destination", destination);
  Mailbox& mailbox = channel.mailbox();
  if (message.failure) {
    const Envelope apology{.kind = Kind::apology, .tag = tag};
    const std::string text = message_of(message.failure);
    co_await mailbox.post(destination, apology, Bytes(), text);
    std::rethrow_exception(message.failure);
  }

  const Contents& contents = message.contents;
  const bool from_gpu = message.from_gpu != nullptr;
  const Envelope offer{.kind = Kind::offer,
                       .dtype = contents.dtype,
                       .has_body = from_gpu || !message.body.empty(),
                       .from_gpu = from_gpu,
                       .tag = tag,
                       .id = mailbox.next_id(),
                       .fingerprint = contents.fingerprint,
                       .count = contents.count,
                       .head_bytes = message.head.size()};
  const bool enclosed = message.head.size() <= mailbox.enclosure_limit();
  co_await mailbox.post(destination, offer, message.head.first(enclosed ? message.head.size() : 0),
                        offer_text(contents));
  if (!enclosed)
    co_await send_when_asked(channel, name, destination, offer.id, Pieces(&message.head, 1));
  if (!offer.has_body) co_return;
  Task delivery = from_gpu ? message.from_gpu(offer.id)
                           : send_when_asked(channel, name, destination, offer.id, message.body);
  co_await delivery;
}

Task receive_message(Channel& channel, Name name, int source, int tag, Incoming& message) {
  if (source != any_source) check_rank(channel, name, "source", source);
  Letter letter;
  co_await channel.mailbox().take_offer(source, tag, letter);
  const Envelope& offer = letter.envelope();
  message.source = letter.source;
  if (offer.kind == Kind::apology) {
    throw RemoteError(
        fmt::format("{}: rank {} failed: {}", name.text, letter.source, letter.text()),
        letter.source);
  }

  bool head_to_come = offer.head_bytes > offer.enclosed_bytes;
  const Contents& expected = message.contents;
  if (!message.failure && !offer_matches(letter, expected)) {
    const Shape shape = offered_shape(letter);
    const Contents offered{offer.dtype, offer.count, offer.fingerprint, letter.text(),
                           shape.empty() ? nullptr : &shape};
    const std::string text =
        fmt::format("the ranks disagree. With tag {}, rank {} sends {}, but rank {} expects {}",
                    tag, letter.source, in_words(offered), channel.rank(), in_words(expected));
    if (head_to_come || offer.has_body) {
      co_await answer_offer(channel, letter, Kind::mismatch, text);
    } else if (offer.fingerprint != 0) {
      return_references(letter.enclosed());  // The sender will never hear of this.
    }
    fail<MismatchError>("{}: {}", name.text, text);
  }

  std::exception_ptr failure;
  Pieces body;
  try {
    if (message.failure) std::rethrow_exception(message.failure);
    Bytes head = letter.enclosed();
    message.head_memory = head_to_come ? host_pool().allocate(offer.head_bytes) : letter.memory;
    if (std::exchange(head_to_come, false)) {
      head = Bytes(message.head_memory.data.get(), offer.head_bytes);
      co_await channel.mailbox().accept(letter, Pieces(&head, 1));
    }
    body = message.accept(head);
  } catch (...) {
    failure = std::current_exception();
  }
  if (failure) {
    const std::string text = message_of(failure);
    if (head_to_come || offer.has_body) co_await answer_offer(channel, letter, Kind::refusal, text);
    std::rethrow_exception(failure);
  }
  if (!offer.has_body) co_return;
  Task arrival = message.to_gpu ? message.to_gpu(letter) : channel.mailbox().accept(letter, body);
  co_await arrival;
}

}  // namespace cohort::detail
