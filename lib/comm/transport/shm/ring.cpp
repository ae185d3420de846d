#include "comm/transport/shm/ring.hpp"

#include <cassert>

namespace cohort::detail::comm {
namespace {

struct RecordHeader {
  std::int32_t label;
  std::uint32_t bytes;
};

/// Whole cache lines, so that a header never wraps.
std::size_t record_bytes(std::size_t bytes) { return round_up(sizeof(RecordHeader) + bytes, 64); }

/// The bytes from `position` to the end of the ring, and then the ring again from its start.
std::array<Bytes, 2> wrapped_from(Bytes ring, std::uint64_t position) {
  return {ring.subspan(position % ring.size()), ring};
}

RecordHeader header_at(Bytes ring, std::uint64_t position) {
  return *reinterpret_cast<const RecordHeader*>(&ring[position % ring.size()]);
}

}  // namespace

bool MessageRing::try_put(std::int32_t label, IoVec parts) noexcept {
  RecordHeader header{label, 0};
  for (const Bytes part : parts) header.bytes += static_cast<std::uint32_t>(part.size());
  if (writing_.exchange(true, std::memory_order_acquire)) return false;
  const std::uint64_t end = end_ + record_bytes(header.bytes);
  if (end - known_read_ > capacity) known_read_ = read_.load(std::memory_order_acquire);
  const bool fits = end - known_read_ <= capacity;
  if (fits) {
    auto place = wrapped_from(ring_, end_);
    copy_bytes(place[0].data(), &header, sizeof(header));
    place[0] = place[0].subspan(sizeof(header));
    if (header.bytes <= place[0].size()) [[likely]] {
      gather_bytes(place[0].data(), parts);
    } else {
      Cursor cursor(place);
      for (const Bytes part : parts) cursor.write(part);
    }
    end_ = end;
    written_.store(end, std::memory_order_release);
  }
  writing_.store(false, std::memory_order_release);
  return fits;
}

std::optional<MessageRing::Record> MessageRing::peek() noexcept {
  const std::uint64_t position = read_.load(std::memory_order_relaxed);
  if (written_.load(std::memory_order_acquire) == position) return {};
  const RecordHeader header = header_at(ring_, position);
  const auto [rest, ring] = wrapped_from(ring_, position + sizeof(RecordHeader));
  const Bytes first = clip(rest, 0, header.bytes);
  return Record{header.label, {first, ring.first(header.bytes - first.size())}};
}

void MessageRing::pop() noexcept {
  const std::uint64_t position = read_.load(std::memory_order_relaxed);
  assert(!empty());
  read_.store(position + record_bytes(header_at(ring_, position).bytes), std::memory_order_release);
}

}  // namespace cohort::detail::comm
