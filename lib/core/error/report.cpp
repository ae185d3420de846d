#include "core/error/report.hpp"

#include <cstdio>

namespace cohort::detail::inline core {
namespace {

void print(const char* prefix, std::string_view message) noexcept {
  std::fprintf(stderr, "%s%.*s\n", prefix, static_cast<int>(message.size()), message.data());
}

}  // namespace

void report(std::string_view message) noexcept { print("cohort: ", message); }

void warn(std::string_view message) noexcept { print("cohort: warning: ", message); }

std::string message_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& exception) {
    return exception.what();
  } catch (...) {
    return "an exception that does not derive from std::exception";
  }
}

}  // namespace cohort::detail::inline core
