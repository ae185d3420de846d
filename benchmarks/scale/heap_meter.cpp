#include "heap_meter.hpp"

#include <malloc.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include <cohort/core/memory.hpp>

namespace {

std::atomic<std::int64_t> held = 0;
std::atomic<std::int64_t> peak = 0;

std::int64_t size_of(void* memory) { return static_cast<std::int64_t>(malloc_usable_size(memory)); }

/// The pool keeps what is freed, so this only rises until it is told to let go.
std::int64_t pool_bytes() {
  const cohort::MemoryStatistics pool = cohort::memory_statistics();
  return static_cast<std::int64_t>(pool.bytes_in_use + pool.bytes_cached);
}

}  // namespace

void* operator new(std::size_t bytes) {
  void* const memory = std::malloc(bytes > 0 ? bytes : 1);
  if (memory == nullptr) throw std::bad_alloc();
  const std::int64_t now = held += size_of(memory);
  for (std::int64_t most = peak; most < now && !peak.compare_exchange_weak(most, now);) {
  }
  return memory;
}

// Inlined, the call to `free` would look to GCC as if it did not match `new`.
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  held -= size_of(memory);
  std::free(memory);
}

void operator delete(void* memory, std::size_t /*bytes*/) noexcept { operator delete(memory); }

namespace cohort::bench {

HeapMeter::HeapMeter() : pool_before_((release_cached_memory(), pool_bytes())), heap_before_(held) {
  peak = heap_before_;
}

std::int64_t HeapMeter::peak_bytes() const {
  return peak - heap_before_ + pool_bytes() - pool_before_;
}

}  // namespace cohort::bench
