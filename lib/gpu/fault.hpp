#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>

#include <cohort/core/device.hpp>

/// A kernel cannot throw, and asking whether it met a bad index would make the host wait. So it
/// records a `Fault` in pinned memory, which a later call turns into an error.
namespace cohort::detail::gpu {

struct Fault {
  std::int64_t message;  ///< Counted from 1, or 0 while there is no fault.
  std::int64_t value;
  std::int64_t position;
  std::int64_t bound;
};

/// Lets one thread of a kernel record a fault. Only the first is kept.
struct FaultReporter {
  Fault* fault;
  std::int64_t message;

  COHORT_HOST_DEVICE void operator()(std::int64_t value, std::int64_t position,
                                     std::int64_t bound) const {
    if (fault->message == 0) *fault = {message, value, position, bound};
  }
};

/// In `message`, {0} stands for the value, {1} for its position and {2} for the bound.
FaultReporter fault_reporter(std::string_view operation, const std::string& message);

/// Has the next read of a result throw `failure`, because queued work was abandoned. The first
/// failure stands.
void report_failure(std::exception_ptr failure) noexcept;

/// Throws a reported failure, or `ArgumentError` for a fault, once each. It waits for the GPU only
/// if there is a fault.
void throw_any_fault();

/// Names a function that reports the failures of work which has just ended.
void set_inspector(void (*inspect)() noexcept) noexcept;

/// Blocks until the stream's present work has finished, and throws unless its results are sound.
void await_results(Stream stream);

}  // namespace cohort::detail::gpu
