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

/// Whether to prefetch for writing memory which another core wrote last, and which this core reads
/// and then writes. Intel's cores share such a line at the read, and must ask for it again at the
/// write.
bool write_prefetch_helps() noexcept;

inline constexpr std::size_t prefetched_line_bytes = 64;

/// Calls `use` with the offset of each line, a while after prefetching it for writing. Returns the
/// offset of the rest, which is left to the caller. Nothing beyond `size` is prefetched: another
/// core may need it.
template <class Use>
std::size_t prefetch_each_line(const std::byte* memory, std::size_t size, Use use) noexcept {
  // About what a core can wait for at once.
  constexpr std::size_t ahead = 16 * prefetched_line_bytes;
  if (size < ahead) return 0;
  for (std::size_t at = 0; at < ahead; at += prefetched_line_bytes) prefetch_to_write(memory + at);
  std::size_t at = 0;
  for (; at + ahead + prefetched_line_bytes <= size; at += prefetched_line_bytes) {
    prefetch_to_write(memory + at + ahead);
    use(at);
  }
  return at;
}

/// `memcpy`, from memory that this core writes next.
void copy_with_write_prefetch(std::byte* to, const std::byte* from, std::size_t size) noexcept;

}  // namespace cohort::detail::inline core
