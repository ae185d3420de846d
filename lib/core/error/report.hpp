#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>
#if FMT_VERSION < 90000
#include <fmt/format.h>  // Fails to compile later in a unit, once that has formatted a string.
#endif

#include <cohort/core/device.hpp>
#include <cohort/core/error.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::inline core {

/// Throws an `E` with a formatted message. Cold, so that checks cost hot paths little.
template <class E = ArgumentError, class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<Args...> format,
                                                 Args&&... args) {
  throw E(fmt::format(format, std::forward<Args>(args)...));
}

/// Prints one line on standard error, in one write so that ranks do not interleave.
void report(std::string_view message) noexcept;

void warn(std::string_view message) noexcept;

std::string message_of(const std::exception_ptr& error);

inline void require_host(Device device, std::string_view operation) {
  if (device != Device::cpu) {
    fail("{}: the data is on a GPU, but must be in host memory here", operation);
  }
}

}  // namespace cohort::detail::inline core
