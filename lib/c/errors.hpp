#pragma once

#include <cohort/cohort.h>

#include <exception>
#include <span>

#include "core/error/report.hpp"

// Turns exceptions into status codes. Messages in this folder leave out the name of the C function,
// which `guarded` adds.

namespace cohort::detail::c {

class HandleError : public Error {
 public:
  using Error::Error;
};

/// Makes the exception being handled this thread's last error, and returns its code.
cohort_status record_error(const char* function) noexcept;

template <class Body>
cohort_status guarded(const char* function, Body body) noexcept {
  try {
    body();
    return COHORT_OK;
  } catch (...) {
    return record_error(function);
  }
}

template <class T>
T* required(T* pointer, const char* role) {
  if (pointer == nullptr) fail("{} is NULL", role);
  return pointer;
}

/// For a collective's path or tag. An empty one is refused on all ranks, whereas `required` would
/// throw on this rank alone.
inline const char* or_empty(const char* text) noexcept { return text != nullptr ? text : ""; }

template <class T>
std::span<const T> list_of(const T* items, std::int64_t count, const char* role) {
  if (count < 0) fail("the count of {} is {}, but must not be negative", role, count);
  return {count > 0 ? required(items, role) : items, static_cast<std::size_t>(count)};
}

inline std::size_t size_from(std::int64_t bytes, const char* role) {
  if (bytes < 0) fail("{} is {}, but must not be negative", role, bytes);
  return static_cast<std::size_t>(bytes);
}

/// The given options, or the defaults for null. New members of a struct must go past its old
/// `sizeof`, padding included. This function must then accept the old size too, and copy that many
/// bytes over the defaults.
template <class Options>
Options options_or(const Options* given, const Options& defaults) {
  if (given == nullptr) return defaults;
  if (given->size != sizeof(Options)) {
    fail(
        "options.size is {}, not {}; start from the struct's COHORT_*_DEFAULTS, in a cohort.h no "
        "newer than the library",
        given->size, sizeof(Options));
  }
  return *given;
}

}  // namespace cohort::detail::c
