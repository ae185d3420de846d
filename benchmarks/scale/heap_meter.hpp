#pragma once

#include <cstdint>

namespace cohort::bench {

/// Measures the memory that C++ code and Cohort's pool take from now on. MPI's own is left out, as
/// are mapped segments. One meter at a time.
class HeapMeter {
 public:
  HeapMeter();

  /// The most that has been held at once, beyond what was held at the start.
  std::int64_t peak_bytes() const;

 private:
  std::int64_t pool_before_;
  std::int64_t heap_before_;
};

}  // namespace cohort::bench
