#pragma once

#include <array>
#include <cstddef>
#include <memory_resource>

namespace cohort::detail::inline core {

/// Memory for the containers of one short-lived object, all freed with it. The first `Bytes` lie
/// within the object, so a small pass or context makes no allocation for them. Not thread-safe.
template <std::size_t Bytes>
class Arena {
 public:
  // Not defaulted, which would have the buffer zeroed.
  Arena() : resource_(buffer_.data(), Bytes, std::pmr::new_delete_resource()) {}

  std::pmr::memory_resource* get() noexcept { return &resource_; }

 private:
  alignas(std::max_align_t) std::array<std::byte, Bytes> buffer_;
  std::pmr::monotonic_buffer_resource resource_;
};

}  // namespace cohort::detail::inline core
