#include "comm/collectives/objects/serialised_object.hpp"

#include "core/error/report.hpp"

namespace cohort::detail::comm {
namespace {

constexpr std::size_t word = sizeof(std::uint64_t);

/// Lets a vector be made from a buffered payload by a single copy.
constexpr std::size_t payload_alignment = 64;

constexpr std::size_t list_bytes(std::size_t payloads) {
  return payloads == 0 ? 1 : (2 * payloads + 1) * word + 1;
}

std::size_t payload_count(Bytes head) noexcept {
  return head.back() == std::byte{0} ? 0 : size_at(head.last(word + 1), 0);
}

bool is_well_formed(Bytes head) noexcept {
  if (head.empty() || (head.back() != std::byte{0} && head.size() <= word)) return false;
  return payload_count(head) <= head.size() && list_bytes(payload_count(head)) <= head.size();
}

}  // namespace

std::uint64_t size_at(Bytes sizes, std::size_t index) noexcept {
  std::uint64_t size = 0;
  std::memcpy(&size, sizes.data() + index * word, word);
  return size;
}

std::vector<Bytes> pieces_of(std::span<const Payload> payloads) {
  std::vector<Bytes> pieces;
  pieces.reserve(payloads.size());
  for (const Payload& payload : payloads) pieces.emplace_back(payload.data, payload.size);
  return pieces;
}

void return_references(Bytes head) {
  if (!is_well_formed(head)) return;
  ReferenceTable().claim(head.first(head.size() - list_bytes(payload_count(head))));
}

// An asynchronous caller runs on, and may write through a handle that it has kept.
OutgoingObjects::OutgoingObjects(const ObjectSource& source) noexcept
    : source_(source), encoder_(source.owner ? Arrays::borrowed_unshared : Arrays::borrowed) {}

void OutgoingObjects::encode(int recipients) {
  encoder_.set_recipients(recipients);
  encoder_.flag_histories();
  for (std::size_t index = 0; index < source_.count; ++index) encoder_.put(std::uint64_t{0});
  for (std::size_t index = 0; index < source_.count; ++index) {
    const std::size_t start = encoder_.stream().size();
    const std::size_t earlier_payloads = encoder_.payloads().size();
    source_.encode(encoder_, source_.objects, index);
    encoder_.put_reference_table();

    const auto payloads = encoder_.payloads().subspan(earlier_payloads);
    for (const Payload& payload : payloads) {
      encoder_.put<std::uint64_t>(payload.offset);
      encoder_.put<std::uint64_t>(payload.size);
    }
    if (!payloads.empty()) encoder_.put<std::uint64_t>(payloads.size());
    encoder_.put(!payloads.empty());

    const std::uint64_t size = encoder_.stream().size() - start;
    std::memcpy(sizes_and_heads().data() + index * word, &size, word);
  }
  count_ = source_.count;
}

Bytes OutgoingObjects::sizes_and_heads() const noexcept {
  return bytes_at(encoder_.stream().data(), encoder_.stream().size());
}

OutgoingObjects::Item OutgoingObjects::item_after(const Item& previous,
                                                  std::size_t index) const noexcept {
  const Bytes head(previous.head.data() + previous.head.size(), size_at(sizes(), index));
  return {head, {previous.payloads.data() + previous.payloads.size(), payload_count(head)}};
}

void IncomingObject::take_own(const OutgoingObjects::Item& item) {
  head = item.head;
  head_arrived = true;
  payloads_.assign(item.payloads.begin(), item.payloads.end());
}

void IncomingObject::claim_references(const ReceiveContext& context) {
  if (!is_well_formed(head)) {
    fail<DecodeError>(
        "{}: the message from rank {} is damaged: its {} bytes do not end in a list "
        "of payloads",
        context.operation, sender_, head.size());
  }
  stream_ = references_.claim(head.first(head.size() - list_bytes(payload_count(head))));
}

IoVec IncomingObject::place_body(const ReceiveContext& context) {
  payloads_.resize(payload_count(head));
  const Bytes list = head.last(list_bytes(payloads_.size()));
  for (std::size_t i = 0; i < payloads_.size(); ++i) {
    payloads_[i] = {size_at(list, 2 * i), size_at(list, 2 * i + 1)};
  }
  if (payloads_.empty()) return {};
  if (context.type.fills_in_place) {
    decode(context);
  } else {
    std::size_t total = 0;
    for (const Payload& payload : payloads_) total += round_up(payload.size, payload_alignment);
    body_memory_ = host_pool().allocate(total);
    std::byte* next = body_memory_.data.get();
    for (Payload& payload : payloads_) {
      payload.data = std::exchange(next, next + round_up(payload.size, payload_alignment));
    }
  }
  pieces_ = pieces_of(payloads_);
  return pieces_;
}

void IncomingObject::open(const ReceiveContext& context) {
  if (!decoded_) decode(context);
  // Back to the pool at once: a finished future may be kept for long.
  head_memory = {};
  body_memory_ = {};
  references_ = {};
}

void IncomingObject::decode(const ReceiveContext& context) {
  ObjectReader in(context.operation, stream_, payloads_, sender_);
  in.set_references(references_);
  in.flag_histories();
  context.sink.decode(in, context.sink.objects, index_, context.count);
  decoded_ = true;
}

}  // namespace cohort::detail::comm
