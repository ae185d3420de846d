#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

namespace cohort::detail::comm {

/// Transports take one type for both directions, and never write to what they send.
using Bytes = std::span<std::byte>;

/// A message in several places. Sender and receiver cut it into pieces of the same sizes.
using IoVec = std::span<const Bytes>;

inline Bytes bytes_at(const void* data, std::size_t size) noexcept {
  return {static_cast<std::byte*>(const_cast<void*>(data)), size};
}

template <class T>
requires std::is_trivially_copyable_v<T> Bytes bytes_of(const T& value)
noexcept { return bytes_at(&value, sizeof(T)); }

/// `memcpy` that accepts the null pointers of empty arrays.
inline void copy_bytes(void* to, const void* from, std::size_t size) noexcept {
  if (size > 0) std::memcpy(to, from, size);
}

/// Up to `length` bytes from `offset` on, or none if that is past the end.
inline Bytes clip(Bytes bytes, std::size_t offset, std::size_t length) noexcept {
  offset = std::min(offset, bytes.size());
  return bytes.subspan(offset, std::min(length, bytes.size() - offset));
}

constexpr std::size_t round_up(std::size_t value, std::size_t multiple) noexcept {
  return (value + multiple - 1) / multiple * multiple;
}

/// Each rank's slice of an array: equal shares, cut at cache lines.
inline std::vector<Bytes> slices_of(Bytes array, int ranks) {
  const std::size_t size = round_up((array.size() + ranks - 1) / ranks, 64);
  std::vector<Bytes> slices(ranks);
  for (std::size_t rank = 0; rank < slices.size(); ++rank)
    slices[rank] = clip(array, rank * size, size);
  return slices;
}

/// The array that consecutive blocks were cut from.
inline Bytes whole_of(std::span<const Bytes> blocks) noexcept {
  return {blocks.front().data(), blocks.back().data() + blocks.back().size()};
}

/// Each block as a message of one piece, valid as long as `blocks`.
inline std::vector<IoVec> as_messages(std::span<const Bytes> blocks) {
  std::vector<IoVec> messages(blocks.size());
  std::ranges::transform(blocks, messages.begin(),
                         [](const Bytes& block) { return IoVec(&block, 1); });
  return messages;
}

/// One or two runs of bytes that travel as one.
struct TwoPartSpan {
  TwoPartSpan() = default;
  TwoPartSpan(Bytes head, Bytes tail = {}) noexcept : first(head), second(tail) {}

  /// All of `whole` but `part`, which lies within it.
  static TwoPartSpan without(Bytes whole, Bytes part) noexcept {
    const auto before = static_cast<std::size_t>(part.data() - whole.data());
    return {whole.first(before), whole.subspan(before + part.size())};
  }

  std::size_t size() const noexcept { return first.size() + second.size(); }

  void copy_to(std::byte* to) const noexcept {
    copy_bytes(to, first.data(), first.size());
    copy_bytes(to + first.size(), second.data(), second.size());
  }

  Bytes first;
  Bytes second;
};

/// A copy within a rank, which a transport can overlap with its transfers.
struct LocalCopy {
  std::byte* to = nullptr;
  Bytes from{};

  /// Copies the bytes from `offset` on, or `length` of them.
  void run(std::size_t offset = 0, std::size_t length = std::dynamic_extent) const noexcept {
    const Bytes part = clip(from, offset, length);
    if (!part.empty() && to != from.data()) std::memcpy(to + offset, part.data(), part.size());
  }
};

inline constexpr LocalCopy no_copy;

/// A position in a message, which moves forward as the message is read or written.
class Cursor {
 public:
  Cursor() = default;
  explicit Cursor(IoVec pieces) noexcept : pieces_(pieces) { advance(0); }

  bool at_end() const noexcept { return run_.empty(); }

  /// The rest of the current piece.
  Bytes run() const noexcept { return run_; }

  /// Moves on by at most the current run.
  void advance(std::size_t size) noexcept {
    run_ = run_.subspan(size);
    for (; run_.empty() && !pieces_.empty(); pieces_ = pieces_.subspan(1)) run_ = pieces_.front();
  }

  /// Fills `to` from the message, as far as that lasts.
  void read(Bytes to) noexcept {
    visit(to, [](std::byte* flat, Bytes run) { std::memcpy(flat, run.data(), run.size()); });
  }

  /// Fills the message from `from`, as far as the message lasts.
  void write(Bytes from) noexcept {
    visit(from, [](std::byte* flat, Bytes run) { std::memcpy(run.data(), flat, run.size()); });
  }

 private:
  template <class Copy>
  void visit(Bytes flat, Copy copy) noexcept {
    while (!flat.empty() && !at_end()) {
      const std::size_t size = std::min(flat.size(), run_.size());
      copy(flat.data(), run_.first(size));
      flat = flat.subspan(size);
      advance(size);
    }
  }

  IoVec pieces_;
  Bytes run_;
};

}  // namespace cohort::detail::comm
