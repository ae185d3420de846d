#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include "comm/base/bytes.hpp"
#include "core/os/doorbell.hpp"

namespace cohort::detail::comm {

/// Copies the parts to `to`, one after another.
inline void gather_bytes(std::byte* to, IoVec parts) noexcept {
  for (const Bytes part : parts) {
    copy_bytes(to, part.data(), part.size());
    to += part.size();
  }
}

/// A ring buffer in shared memory, which any rank of a host writes records to and one rank reads.
/// All zeros is an empty one.
class MessageRing {
 public:
  static constexpr std::size_t capacity = 192 << 10;

  /// Adds the parts as one record, which `peek` gives back with `label`. Returns false if there is
  /// no room, or another rank is writing.
  bool try_put(std::int32_t label, IoVec parts) noexcept;

  struct Record {
    std::int32_t label;
    TwoPartSpan contents;  ///< In the ring. The first run is a multiple of 8 bytes, or the whole.
  };

  /// A hint that any thread may ask for.
  bool empty() const noexcept {
    return written_.load(std::memory_order_relaxed) == read_.load(std::memory_order_relaxed);
  }

  /// The oldest record, which stays in place until `pop`.
  std::optional<Record> peek() noexcept;
  void pop() noexcept;

  /// For a reader that sleeps. Writers must ring it themselves.
  Doorbell& doorbell() noexcept { return doorbell_; }

 private:
  // Positions only grow. Each side has cache lines of its own, and writers keep a copy of the
  // reader's position so that they seldom fetch it.
  alignas(128) std::atomic<bool> writing_;
  std::uint64_t end_;
  std::uint64_t known_read_;
  alignas(128) std::atomic<std::uint64_t> written_;
  alignas(128) std::atomic<std::uint64_t> read_;
  Doorbell doorbell_;
  alignas(128) std::array<std::byte, capacity> ring_;
};

}  // namespace cohort::detail::comm
