#pragma once

#include <cstddef>

namespace cohort::detail::inline core {

/// Starts to take a cache line from other cores, so that a later write need not wait for it.
inline void prefetch_to_write(const void* address) noexcept {
#if defined(__x86_64__)
  // The builtin would ask only to read, unless the whole build had -mprfchw.
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

/// To claim a cache line is to prefetch it for writing. This says whether that pays for memory
/// which another core wrote last, and which this core reads and then writes. Intel's cores share
/// such a line at the read, and must ask for it again at the write.
bool claims_pay() noexcept;

inline constexpr std::size_t claimed_line_bytes = 64;

/// Calls `use` with the offset of each line, a while after claiming it. Returns the offset of the
/// rest, which is left to the caller. Nothing beyond `size` is claimed: another core may need it.
template <class Use>
std::size_t claim_lines(const std::byte* memory, std::size_t size, Use use) noexcept {
  constexpr std::size_t ahead = 16 * claimed_line_bytes;  // About what a core can wait for at once.
  if (size < ahead) return 0;
  for (std::size_t at = 0; at < ahead; at += claimed_line_bytes) prefetch_to_write(memory + at);
  std::size_t at = 0;
  for (; at + ahead + claimed_line_bytes <= size; at += claimed_line_bytes) {
    prefetch_to_write(memory + at + ahead);
    use(at);
  }
  return at;
}

/// `memcpy`, from memory that this core writes next.
void copy_claiming(std::byte* to, const std::byte* from, std::size_t size) noexcept;

}  // namespace cohort::detail::inline core
