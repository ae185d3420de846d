#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <optional>

#include "comm/base/bytes.hpp"

namespace cohort::detail {

/// A ring in shared memory, which any rank of a host writes short messages to and one rank reads.
/// All zeros is an empty one.
class LetterBox {
 public:
  static constexpr std::size_t capacity = 192 << 10;

  /// Adds the parts as one message. Returns false if there is no room, or another rank is writing.
  bool try_put(int source, std::initializer_list<Bytes> parts) noexcept;

  struct Message {
    int source;
    Cargo contents;  ///< In the ring. Unless it is empty, neither is its first run.
  };

  /// A hint that any thread may ask for.
  bool empty() const noexcept {
    return written_.load(std::memory_order_relaxed) == read_.load(std::memory_order_relaxed);
  }

  /// The oldest message, which stays in place until `pop`.
  std::optional<Message> peek() noexcept;
  void pop() noexcept;

 private:
  // Positions only grow. Each side has cache lines of its own, and writers keep a copy of the
  // reader's position so that they seldom fetch it.
  alignas(128) std::atomic<bool> writing_;
  std::uint64_t end_;
  std::uint64_t known_read_;
  alignas(128) std::atomic<std::uint64_t> written_;
  alignas(128) std::atomic<std::uint64_t> read_;
  alignas(128) std::array<std::byte, capacity> ring_;
};

}  // namespace cohort::detail
