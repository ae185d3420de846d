#include "trace/scarce_memory.hpp"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <new>

namespace {
std::atomic<std::size_t> most_bytes = SIZE_MAX;
}

void cohort::test::refuse_allocations_above(std::size_t bytes) { most_bytes = bytes; }

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return bytes <= most_bytes ? std::malloc(std::max<std::size_t>(bytes, 1)) : nullptr;
}

void* operator new(std::size_t bytes) {
  if (void* const memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
