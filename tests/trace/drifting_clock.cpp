// Makes this process's steady clock run at the rate CLOCK_RATE from the reading CLOCK_START on.

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <ctime>

namespace {

double variable(const char* name, double otherwise) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::strtod(text, nullptr) : otherwise;
}

// Both are zero until this file is initialised, which leaves the clock alone.
const double gain = variable("CLOCK_RATE", 1) - 1;
const double start = variable("CLOCK_START", 0);

}  // namespace

extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  const auto result = static_cast<int>(syscall(SYS_clock_gettime, clock, time));
  if (result != 0 || clock != CLOCK_MONOTONIC) return result;
  constexpr std::int64_t second = 1'000'000'000;
  std::int64_t reading = time->tv_sec * second + time->tv_nsec;
  reading += static_cast<std::int64_t>(gain * (static_cast<double>(reading) - start));
  *time = {reading / second, reading % second};
  return 0;
}
