#include "core/os/prefetch.hpp"

#include <cstring>

#include "core/os/simd.hpp"

namespace cohort::detail::inline core {

bool write_prefetch_helps() noexcept {
#if defined(__x86_64__)
  static const bool intel = (__builtin_cpu_init(), __builtin_cpu_is("intel") != 0);
  return intel;
#else
  return false;
#endif
}

void copy_with_write_prefetch(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  std::size_t done = 0;
  if (write_prefetch_helps()) {
    vectorized([=, &done] {
      done = prefetch_each_line(from, size, [=](std::size_t at) {
        std::memcpy(to + at, from + at, prefetched_line_bytes);
      });
    });
  }
  if (done < size) std::memcpy(to + done, from + done, size - done);
}

}  // namespace cohort::detail::inline core
