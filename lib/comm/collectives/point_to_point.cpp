#include <cohort/comm/point_to_point.hpp>

#include "comm/collectives/gpu_messages.hpp"
#include "comm/collectives/messages.hpp"
#include "comm/engine/launch.hpp"
#include "comm/engine/staging.hpp"

namespace cohort {
namespace {

using namespace detail;
using namespace detail::comm;

Task send_task(Channel& channel, Name name, const Argument<ConstView>& data, int destination,
               int tag) {
  Outgoing message{.contents = contents_of(data.view)};
  Staging staging;
  try {
    staging.open(name, data, Access::read);
  } catch (const Error&) {
    message.failure = std::current_exception();
  }
  const Bytes bytes = staging.bytes();
  if (bytes.size() <= channel.matching().eager_limit()) {
    message.head = bytes;
  } else {
    message.body = IoVec(&bytes, 1);
  }
  co_await send_message(channel, name, destination, tag, message);
}

Task receive_task(Channel& channel, Name name, const Argument<View>& data, int source, int tag,
                  int* sender) {
  struct {
    Name name;
    const Argument<View>& data;
    Staging staging{};
    Bytes bytes{};
  } target{name, data};
  Incoming message{.contents = contents_of(data.view), .failure = data.error};
  message.accept = [&target](Bytes head) {
    target.staging.open(target.name, target.data, Access::write);
    target.bytes = target.staging.bytes();
    copy_bytes(target.bytes.data(), head.data(), head.size());
    return IoVec(&target.bytes, 1);
  };
  co_await receive_message(channel, name, source, tag, message);
  target.staging.write_back();
  *sender = message.source;
}

}  // namespace

void send(const Group& group, const Input& data, int destination, int tag) {
  Channel& channel = channel_of(group);
  if (const auto stream_sync = make_stream_sync(data)) {
    return run_and_join(channel, "send", *stream_sync,
                        send_from_gpu(channel, "send", data, destination, tag, stream_sync.get()),
                        Peer{destination, tag});
  }
  channel.run("send", send_task(channel, "send", data, destination, tag), Peer{destination, tag});
}

Future<void> send_async(const Group& group, const AsyncInput& data, int destination, int tag) {
  const auto operation = AsyncOperation<void>::make(group, "send", Peer{destination, tag});
  operation->stream_sync = make_stream_sync(data);
  if (StreamSync* const stream_sync = operation->stream_sync.get()) {
    return operation->start(send_from_gpu, data, destination, tag, stream_sync);
  }
  return operation->start(send_task, data, destination, tag);
}

int recv(const Group& group, const Output& data, int source, int tag) {
  Channel& channel = channel_of(group);
  int sender = source;
  data.note_write({"recv"});
  if (const auto stream_sync = make_stream_sync(data)) {
    run_and_join(channel, "recv", *stream_sync,
                 receive_on_gpu(channel, "recv", data, source, tag, &sender, stream_sync.get()),
                 Peer{source, tag});
  } else {
    channel.run("recv", receive_task(channel, "recv", data, source, tag, &sender),
                Peer{source, tag});
  }
  return sender;
}

Future<int> recv_async(const Group& group, const AsyncOutput& data, int source, int tag) {
  data.note_write({"recv"});
  const auto operation = AsyncOperation<int>::make(group, "recv", Peer{source, tag});
  int* const sender = &operation->value.emplace(source);
  operation->stream_sync = make_stream_sync(data);
  if (StreamSync* const stream_sync = operation->stream_sync.get()) {
    return operation->start(receive_on_gpu, data, source, tag, sender, stream_sync);
  }
  return operation->start(receive_task, data, source, tag, sender);
}

}  // namespace cohort
