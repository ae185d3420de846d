#pragma once

#include <cstdint>
#include <vector>

#include <cohort/core/device.hpp>

namespace cohort::detail::gpu {

// Memory is freed in stream order, but may outlive the streams that used it. So an `OwnedStream` or
// a `StreamGuard` opens a loan: a period in which its stream is known to exist. When a stream's
// last loan ends, `reclaiming_stream` waits for that stream's work, and takes its place from then
// on.

void begin_loan(Stream stream);
void end_loan(Stream stream) noexcept;

/// A stream that is never destroyed. It runs nothing but waits and frees.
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
    std::uint64_t loan;  ///< Unlike a handle, never reused. Zero if the stream had no loan.

    friend bool operator==(const Use&, const Use&) = default;
  };

  void finish(const void* last, void (*call)(const void*, Stream)) const;

  std::vector<Use> uses_;
  bool outlived_any_ = false;
};

}  // namespace cohort::detail::gpu
