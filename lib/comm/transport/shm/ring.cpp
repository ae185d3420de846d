#include "comm/transport/shm/ring.hpp"

namespace cohort::detail {
namespace {

struct Label {
  std::int32_t source;
  std::uint32_t bytes;
};

/// Whole cache lines, so that a label never wraps.
std::size_t room_for(std::size_t bytes) { return round_up(sizeof(Label) + bytes, 64); }

/// The ring from `position` on, all the way round.
std::array<Bytes, 2> from(Bytes ring, std::uint64_t position) {
  return {ring.subspan(position % ring.size()), ring};
}

Label label_at(Bytes ring, std::uint64_t position) {
  return *reinterpret_cast<const Label*>(&ring[position % ring.size()]);
}

}  // namespace

bool LetterBox::try_put(int source, std::initializer_list<Bytes> parts) noexcept {
  Label label{source, 0};
  for (const Bytes part : parts) label.bytes += static_cast<std::uint32_t>(part.size());
  if (writing_.exchange(true, std::memory_order_acquire)) return false;
  const std::uint64_t end = end_ + room_for(label.bytes);
  if (end - known_read_ > capacity) known_read_ = read_.load(std::memory_order_acquire);
  const bool fits = end - known_read_ <= capacity;
  if (fits) {
    const auto place = from(ring_, end_);
    Cursor cursor(place);
    cursor.write(bytes_of(label));
    for (const Bytes part : parts) cursor.write(part);
    end_ = end;
    written_.store(end, std::memory_order_release);
  }
  writing_.store(false, std::memory_order_release);
  return fits;
}

std::optional<LetterBox::Message> LetterBox::peek() noexcept {
  const std::uint64_t position = read_.load(std::memory_order_relaxed);
  if (written_.load(std::memory_order_acquire) == position) return {};
  const Label label = label_at(ring_, position);
  const auto [rest, ring] = from(ring_, position + sizeof(Label));
  const Bytes first = clip(rest, 0, label.bytes);
  return Message{label.source, {first, ring.first(label.bytes - first.size())}};
}

void LetterBox::pop() noexcept {
  const std::uint64_t position = read_.load(std::memory_order_relaxed);
  read_.store(position + room_for(label_at(ring_, position).bytes), std::memory_order_release);
}

}  // namespace cohort::detail
