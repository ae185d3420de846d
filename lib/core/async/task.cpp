#include "core/async/task.hpp"

#include <array>
#include <new>

namespace cohort::detail::inline core {
namespace {

constexpr std::size_t frame_bytes = 2048;

/// Trivially destructible, so tasks can still run while the thread's other objects are destroyed.
struct FrameCache {
  std::array<void*, 16> frames;
  std::size_t count;
  std::size_t capacity;
};

thread_local FrameCache cache{};

struct CacheLifetime {
  CacheLifetime() noexcept { cache.capacity = cache.frames.size(); }
  CacheLifetime(const CacheLifetime&) = delete;
  CacheLifetime& operator=(const CacheLifetime&) = delete;
  ~CacheLifetime() {
    cache.capacity = 0;
    while (cache.count > 0) ::operator delete(cache.frames[--cache.count]);
  }
};

}  // namespace

void* Task::promise_type::operator new(std::size_t bytes) {
  if (bytes > frame_bytes) return ::operator new(bytes);
  if (cache.count > 0) return cache.frames[--cache.count];
  thread_local const CacheLifetime lifetime;
  return ::operator new(frame_bytes);
}

void Task::promise_type::operator delete(void* frame, std::size_t bytes) noexcept {
  if (bytes <= frame_bytes && cache.count < cache.capacity) {
    cache.frames[cache.count++] = frame;
  } else {
    ::operator delete(frame);
  }
}

}  // namespace cohort::detail::inline core
