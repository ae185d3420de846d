// Counts below C++, so that it also sees what the Fortran run time and the C glue do.

#include <dlfcn.h>
#include <pthread.h>

#include <cstdint>
#include <cstdlib>

#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

namespace {
thread_local std::int64_t count = 0;
}

extern "C" {

// NOLINTBEGIN(readability-identifier-naming)
void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);
// NOLINTEND(readability-identifier-naming)

void* malloc(std::size_t size) noexcept { return ++count, __libc_malloc(size); }
void* calloc(std::size_t n, std::size_t size) noexcept { return ++count, __libc_calloc(n, size); }
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return ++count, __libc_memalign(alignment, size);
}

int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  static const auto real =
      reinterpret_cast<int (*)(pthread_mutex_t*)>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  return ++count, real(mutex);
}

std::int64_t allocations_and_locks() { return count; }
}

#else
extern "C" std::int64_t allocations_and_locks() { return -1; }
#endif
