#include "comm/collectives/messages.hpp"
#include "comm/collectives/objects/serialised_object.hpp"
#include "comm/engine/launch.hpp"

namespace cohort::detail {

using namespace comm;

// Named, because GCC 13 crashes on `with_copies` for a type of this unit's unnamed namespace.
namespace comm::inline objects {

constexpr Name send_name = "send_object";
constexpr Name receive_name = "recv_object";

Contents contents_of(const TypeInfo& type) {
  return {.fingerprint = type.fingerprint, .type_name = type.name};
}

class ObjectSend {
 public:
  /// Encodes at once. A failure is kept, to be told to the receiver.
  ObjectSend(const TypeInfo& type, ObjectSource object) noexcept
      : object_(std::move(object)), message_{.contents = contents_of(type)} {
    try {
      outgoing_.encode(1);
      outgoing_.for_each([this](std::size_t, const OutgoingObjects::Item& item) {
        pieces_ = pieces_of(item.payloads);
        message_.head = item.head;
        message_.body = pieces_;
      });
    } catch (...) {
      message_.failure = std::current_exception();
    }
  }

  static Task run(Channel& channel, Name name, ObjectSend* self, int destination, int tag) {
    check_rank(channel, name, "destination", destination);
    self->outgoing_.set_sent(!self->message_.failure);
    try {
      co_await send_message(channel, name, destination, tag, self->message_);
    } catch (const MismatchError&) {
      self->outgoing_.set_sent(false);
      throw;
    }
  }

 private:
  ObjectSource object_;
  OutgoingObjects outgoing_{object_};
  std::vector<Bytes> pieces_;
  Outgoing message_;
};

class ObjectReceive {
 public:
  ObjectReceive(const TypeInfo& type, ObjectSink sink)
      : sink_(std::move(sink)),
        context_{receive_name.text, type, sink_, 1},
        message_{.contents = contents_of(type)} {
    message_.accept = [this](Bytes head) {
      incoming_object_.emplace(message_.source, 0).head = head;
      incoming_object_->claim_references(context_);
      return incoming_object_->place_body(context_);
    };
  }
  ObjectReceive(const ObjectReceive&) = delete;
  ObjectReceive& operator=(const ObjectReceive&) = delete;

  static Task run(Channel& channel, Name name, ObjectReceive* self, int source, int tag) {
    return receive_message(channel, name, source, tag, self->message_);
  }

  /// Decodes, outside the channel's lock, and returns the sender's rank.
  int finish() {
    incoming_object_->open(context_);
    return incoming_object_->sender();
  }

 private:
  ObjectSink sink_;
  ReceiveContext context_;
  Incoming message_;
  std::optional<IncomingObject> incoming_object_;
};

}  // namespace comm::inline objects

void send_erased(const Group& group, const TypeInfo& type, const ObjectSource& object,
                 int destination, int tag) {
  Channel& channel = channel_of(group);
  ObjectSend sending(type, object);
  channel.run(send_name.text, ObjectSend::run(channel, send_name, &sending, destination, tag),
              Peer{destination, tag});
}

Future<void> send_erased_async(const Group& group, const TypeInfo& type, ObjectSource object,
                               int destination, int tag) {
  auto sending = std::make_shared<ObjectSend>(type, std::move(object));
  const auto operation = AsyncOperation<void>::make(group, send_name, Peer{destination, tag});
  const Future<void> sent = operation->start(ObjectSend::run, sending.get(), destination, tag);
  return sent.then([sending]() mutable { sending.reset(); });
}

int receive_erased(const Group& group, const TypeInfo& type, const ObjectSink& sink, int source,
                   int tag) {
  Channel& channel = channel_of(group);
  ObjectReceive receiving(type, sink);
  channel.run(receive_name.text, ObjectReceive::run(channel, receive_name, &receiving, source, tag),
              Peer{source, tag});
  return receiving.finish();
}

Future<int> receive_erased_async(const Group& group, const TypeInfo& type, ObjectSink sink,
                                 int source, int tag) {
  auto receiving = std::make_shared<ObjectReceive>(type, std::move(sink));
  const auto operation = AsyncOperation<void>::make(group, receive_name, Peer{source, tag});
  const Future<void> arrived = operation->start(ObjectReceive::run, receiving.get(), source, tag);
  return arrived.then(
      [receiving]() mutable { return std::exchange(receiving, nullptr)->finish(); });
}

}  // namespace cohort::detail
