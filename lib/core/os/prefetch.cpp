#include "core/os/prefetch.hpp"

#include <cstring>

#include "core/os/simd.hpp"

namespace cohort::detail::inline core {

bool claims_pay() noexcept {
#if defined(__x86_64__)
  static const bool intel = (__builtin_cpu_init(), __builtin_cpu_is("intel") != 0);
  return intel;
#else
  return false;
#endif
}

void copy_claiming(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  std::size_t done = 0;
  if (claims_pay()) {
    vectorized([=, &done] {
      done = claim_lines(
          from, size, [=](std::size_t at) { std::memcpy(to + at, from + at, claimed_line_bytes); });
    });
  }
  if (done < size) std::memcpy(to + done, from + done, size - done);
}

}  // namespace cohort::detail::inline core
