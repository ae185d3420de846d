#pragma once

#include <string_view>

namespace cohort {

namespace detail::trace {
struct OpenEvent;
}

/// Shows its own lifetime as a named slice in the timeline that `COHORT_TRACE` asks for, and as an
/// NVTX range under a GPU profiler. With neither, it does nothing. See docs/tracing.md.
///
/// Local, and usable on any thread and in any handler. The first 60 bytes of the name are copied.
class [[nodiscard]] TraceRange {
 public:
  explicit TraceRange(std::string_view name) noexcept;
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();

 private:
  detail::trace::OpenEvent* event_;
};

}  // namespace cohort
