#include "rpc/codec.hpp"

namespace cohort::detail::rpc {

void OutgoingMessage::write_value(TensorHook* hook, const Header* call) {
  DeviceHook tensors;
  tensors.wrap(hook);
  out.set_tensor_hook(&tensors);
  if (value_.encode != nullptr) value_.encode(out, value_.object);
  out.set_tensor_hook(nullptr);
  header.has_gpu_tensors = tensors.uses_gpu();
  header.drops_history =
      tensors.drops_history() || (call != nullptr && call->drops_history && tensors.has_tensors());
  out.put_reference_table();
}

IncomingMessage::IncomingMessage(Message arrived) : message(std::move(arrived)) {
  const auto next_word = [this] {
    std::uint64_t word = 0;
    std::memcpy(&word, message.body.data(), sizeof(word));
    message.body = message.body.subspan(sizeof(word));
    return word;
  };
  if (message.header.arrays > 0) rendezvous_id = next_word();
  for (std::uint32_t i = 0; i < message.header.arrays; ++i) {
    arrays.push_back({next_word(), next_word()});
  }
  message.body = references.claim(message.body);
}

std::size_t IncomingMessage::size() const noexcept {
  std::size_t bytes = message.body.size();
  for (const Payload& array : arrays) bytes += array.size;
  return bytes;
}

MessageCodec::MessageCodec(comm::Channel& channel, const comm::Link& link, std::uint64_t id)
    : link_(link), endpoint_(channel, link, id), rendezvous_(link) {
  const auto lock = comm::lock_mpi();
  const int* limit = nullptr;
  int found = 0;
  comm::check_mpi(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&limit), &found),
                  "MPI_Comm_get_attr");
  tag_count_ = (found != 0 ? *limit : 32767) - comm::first_message_tag;
}

bool MessageCodec::send(OutgoingMessage& outgoing) {
  ObjectWriter& out = outgoing.out;
  std::vector<std::uint64_t> list;
  if (!out.payloads().empty()) {
    const bool is_reply = outgoing.header.kind == MessageKind::result;
    outgoing.rendezvous_id =
        rendezvous_.add(out.payloads(), out.take_copies(), outgoing.value_.owner,
                        is_reply ? std::optional(outgoing.rank) : std::nullopt);
    outgoing.header.arrays = static_cast<std::uint32_t>(out.payloads().size());
    list.push_back(outgoing.rendezvous_id);
    for (const Payload& array : out.payloads()) list.insert(list.end(), {array.offset, array.size});
  }
  const bool sent =
      endpoint_.send(outgoing.rank, outgoing.header, std::as_bytes(std::span(list)), out.stream());
  if (!sent) rendezvous_.cancel(outgoing.rendezvous_id);
  out.set_sent(sent);
  return sent;
}

void MessageCodec::read_with_arrays(IncomingMessage& incoming, bool fills_in_place,
                                    const std::function<void()>& decode) {
  if (fills_in_place) {
    incoming.tensors.defer_uploads();
    decode();
    return fetch(incoming);
  }
  std::vector<Block> buffers;
  for (Payload& array : incoming.arrays) {
    array.data = buffers.emplace_back(host_pool().allocate(array.size)).data.get();
  }
  fetch(incoming);
  decode();
}

void MessageCodec::fetch(IncomingMessage& incoming) {
  const int sender = incoming.message.source;
  const std::uint64_t tag = comm::first_message_tag + fetches_++ % tag_count_;
  comm::Link link = link_;
  comm::RequestSet transfer(link, static_cast<int>(tag));
  {
    const auto lock = comm::lock_mpi();
    transfer.receive(comm::pieces_of(incoming.arrays), sender);
  }
  endpoint_.send(sender, {.kind = MessageKind::clear_to_send,
                          .id = std::exchange(incoming.rendezvous_id, 0),
                          .function = tag});
  wait_until([&] {
    const auto lock = comm::lock_mpi();
    return transfer.test();
  });
}

void MessageCodec::discard(IncomingMessage& incoming) {
  if (incoming.rendezvous_id == 0) return;
  endpoint_.send(incoming.message.source,
                 {.kind = MessageKind::decline, .id = std::exchange(incoming.rendezvous_id, 0)});
}

bool MessageCodec::poll(std::vector<Message>& messages, PollMode poll_mode) {
  bool moved = endpoint_.flush();
  moved |= rendezvous_.poll();
  moved |= endpoint_.receive(messages, poll_mode);
  if (scrambling_.load(std::memory_order_relaxed)) delay(messages);
  return moved || !messages.empty();
}

void MessageCodec::scramble(std::uint64_t seed, Clock::duration longest_delay) {
  const std::lock_guard lock(delay_mutex_);
  random_.seed(seed);
  longest_delay_ = longest_delay;
  scrambling_ = true;
}

void MessageCodec::delay(std::vector<Message>& messages) {
  const std::lock_guard lock(delay_mutex_);
  const auto now = Clock::now();
  std::uniform_int_distribution<Clock::rep> ticks(0, longest_delay_.count());
  for (Message& message : messages) {
    delayed_.emplace(now + Clock::duration(ticks(random_)), std::move(message));
  }
  messages.clear();
  while (!delayed_.empty() && delayed_.begin()->first <= now) {
    messages.push_back(std::move(delayed_.extract(delayed_.begin()).mapped()));
  }
}

}  // namespace cohort::detail::rpc
