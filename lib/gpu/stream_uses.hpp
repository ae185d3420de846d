#pragma once

#include <cstdint>
#include <vector>

#include <cohort/core/device.hpp>

namespace cohort::detail::gpu {

// Memory is freed in stream order, but may outlive the streams that used it. So a stream is lent
// for a time, and when the last loan ends, a stream that lives for ever waits for its work and
// stands in for it from then on.

void begin_loan(Stream stream);
void end_loan(Stream stream) noexcept;

/// The stream that stands in. It runs nothing but waits and frees.
Stream reclaiming_stream();

/// The streams that have touched a block. Thread-safe.
class StreamUses {
 public:
  void add(Stream stream);

  /// Calls `last(stream)` with a stream that is ordered after all of them, if there are any. No
  /// loan ends meanwhile.
  template <class Last>
  void finish(const Last& last) const {
    finish(&last,
           [](const void* erased, Stream stream) { (*static_cast<const Last*>(erased))(stream); });
  }

 private:
  struct Use {
    Stream stream;
    std::uint64_t loan;  ///< Handles are reused, and these are not. Zero if it was never lent.

    friend bool operator==(const Use&, const Use&) = default;
  };

  void finish(const void* last, void (*call)(const void*, Stream)) const;

  std::vector<Use> uses_;
  bool outlived_any_ = false;
};

}  // namespace cohort::detail::gpu
