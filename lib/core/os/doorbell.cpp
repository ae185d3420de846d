#include "core/os/doorbell.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

namespace cohort::detail::inline core {

// `std::atomic::wait` works only within a process, and has no timeout.
void Doorbell::sleep(std::chrono::milliseconds longest) noexcept {
  const timespec timeout{longest.count() / 1000, longest.count() % 1000 * 1'000'000};
  syscall(SYS_futex, &armed_, FUTEX_WAIT, 1, &timeout, nullptr, 0);
}

void Doorbell::wake_sleepers() noexcept {
  syscall(SYS_futex, &armed_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace cohort::detail::inline core
