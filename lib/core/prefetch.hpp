#pragma once

namespace cohort::detail {

/// Starts to take a cache line from other cores, so that a later write need not wait for it.
inline void prefetch_to_write(const void* address) noexcept {
#if defined(__x86_64__)
  // The builtin would ask only to read, unless the whole build had -mprfchw.
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace cohort::detail
