#include "rpc/courier.hpp"

#include "comm/collectives/objects/serialised_object.hpp"
#include "comm/transport/mpi/process.hpp"

namespace cohort::detail::calls {

void Departure::write_value(TensorHook* hook, const Header* call) {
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

Arrival::Arrival(Message arrived) : message(std::move(arrived)) {
  const auto next_word = [this] {
    std::uint64_t word = 0;
    std::memcpy(&word, message.body.data(), sizeof(word));
    message.body = message.body.subspan(sizeof(word));
    return word;
  };
  if (message.header.arrays > 0) offer = next_word();
  for (std::uint32_t i = 0; i < message.header.arrays; ++i) {
    arrays.push_back({next_word(), next_word()});
  }
  message.body = references.claim(message.body);
}

Courier::Courier(Channel& channel, const Link& link)
    : link_(link), transport_(channel, link), offers_(link) {
  const auto lock = lock_mpi();
  const int* limit = nullptr;
  int found = 0;
  check_mpi(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&limit), &found),
            "MPI_Comm_get_attr");
  tag_count_ = found != 0 ? *limit : 32767;
}

bool Courier::send(Departure& departure) {
  ObjectWriter& out = departure.out;
  std::vector<std::uint64_t> list;
  if (!out.payloads().empty()) {
    departure.offer = offers_.add(out.payloads(), out.take_copies(), departure.value_.owner);
    departure.header.arrays = static_cast<std::uint32_t>(out.payloads().size());
    list.push_back(departure.offer);
    for (const Payload& array : out.payloads()) list.insert(list.end(), {array.offset, array.size});
  }
  const bool sent = transport_.send(departure.rank, departure.header,
                                    std::as_bytes(std::span(list)), out.stream());
  if (!sent) offers_.drop(departure.offer);
  out.set_sent(sent);
  return sent;
}

void Courier::read_with_arrays(Arrival& arrival, bool fills_in_place,
                               const std::function<void()>& decode) {
  if (fills_in_place) {
    arrival.tensors.defer_uploads();
    decode();
    return fetch(arrival);
  }
  std::vector<Block> buffers;
  for (Payload& array : arrival.arrays) {
    array.data = buffers.emplace_back(host_pool().allocate(array.size)).data.get();
  }
  fetch(arrival);
  decode();
}

void Courier::fetch(Arrival& arrival) {
  const int sender = arrival.message.source;
  const std::uint64_t tag = 1 + fetches_++ % tag_count_;
  Link link = link_;
  Transfer transfer(link, static_cast<int>(tag));
  {
    const auto lock = lock_mpi();
    transfer.receive(pieces_of(arrival.arrays), sender);
  }
  transport_.send(sender,
                  {.kind = Kind::accept, .id = std::exchange(arrival.offer, 0), .function = tag});
  wait_until([&] {
    const auto lock = lock_mpi();
    return transfer.test();
  });
}

void Courier::discard(Arrival& arrival) {
  if (arrival.offer == 0) return;
  transport_.send(arrival.message.source,
                  {.kind = Kind::decline, .id = std::exchange(arrival.offer, 0)});
}

void Courier::settle_offer(const Message& message) {
  if (message.header.kind == Kind::decline) return offers_.drop(message.header.id);
  offers_.accept(message.header.id, message.source, static_cast<int>(message.header.function));
}

bool Courier::poll(std::vector<Message>& messages, Effort effort) {
  bool moved = transport_.flush();
  moved |= offers_.poll();
  moved |= transport_.receive(messages, effort);
  if (scrambling_.load(std::memory_order_relaxed)) delay(messages);
  return moved || !messages.empty();
}

void Courier::scramble(std::uint64_t seed, Clock::duration longest_delay) {
  const std::lock_guard lock(delay_mutex_);
  random_.seed(seed);
  longest_delay_ = longest_delay;
  scrambling_ = true;
}

void Courier::delay(std::vector<Message>& messages) {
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

}  // namespace cohort::detail::calls
