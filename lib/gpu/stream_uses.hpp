#pragma once

#include <cstdint>
#include <vector>

#include <cohort/core/device.hpp>

namespace cohort::detail::gpu {

// Memory is freed in stream order, but may outlive the streams that used it. So an `OwnedStream` or
// a `StreamGuard` registers its stream for as long as that is known to exist. When the last one
// unregisters it, `reclaiming_stream` waits for the stream's work, and then stands in for it.

void register_stream(Stream stream);
void unregister_stream(Stream stream) noexcept;

/// A stream that is never destroyed. It runs nothing but waits and frees.
Stream reclaiming_stream();

/// The streams that have touched a block. Thread-safe.
class StreamUses {
 public:
  void add(Stream stream);

  /// Calls `last(stream)` with a stream that is ordered after all of them, if there are any. No
  /// stream is unregistered meanwhile.
  template <class Last>
  void finish(const Last& last) const {
    finish(&last,
           [](const void* erased, Stream stream) { (*static_cast<const Last*>(erased))(stream); });
  }

 private:
  struct Use {
    Stream stream;
    std::uint64_t registration;  ///< Unlike a handle, never reused. Zero if there was none.

    friend bool operator==(const Use&, const Use&) = default;
  };

  void finish(const void* last, void (*call)(const void*, Stream)) const;

  std::vector<Use> uses_;
  bool outlived_any_ = false;
};

}  // namespace cohort::detail::gpu
