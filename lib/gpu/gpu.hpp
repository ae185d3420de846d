#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include <cohort/core/cuda.hpp>
#include <cohort/core/memory.hpp>

/// The GPU as the library sees it, beside the public <cohort/core/cuda.hpp>. All of it may be
/// called from any thread, and nothing blocks unless it says so. Failures throw `DeviceError`.
namespace cohort::detail::gpu {

// Devices.

/// Why there is no GPU, or empty if there is one.
const std::string& absence();

/// Throws, in `operation`'s name, if there is no GPU.
void require(std::string_view operation);

/// Has the first use take GPU `local_rank` modulo the count, unless the program chooses one. The
/// first call counts. It does not touch CUDA.
void prefer_device(int local_rank) noexcept;

/// Makes the rank's GPU current on this thread. Only code that calls a vendor's library needs it.
void bind();

struct DeviceInfo {
  std::string name;
  std::array<std::uint8_t, 16> uuid{};
  std::string pci_bus_id;
  std::size_t memory_bytes = 0;
  int compute_capability = 0;  ///< As in 90.
};
DeviceInfo describe(int ordinal);

/// As in 13000 for CUDA 13.0, or 0 for what is absent.
struct Versions {
  int runtime = 0;
  int driver = 0;
};
Versions versions() noexcept;

// Streams and events.

enum class Priority : std::uint8_t { normal, high };

/// A stream that has no implicit order with the default stream. It may end with work pending.
class OwnedStream {
 public:
  explicit OwnedStream(Priority priority = Priority::normal);
  OwnedStream(const OwnedStream&) = delete;
  OwnedStream& operator=(const OwnedStream&) = delete;
  ~OwnedStream();

  Stream get() const noexcept { return stream_; }

 private:
  Stream stream_;
};

/// A point in a stream's work. One that was never recorded is ready.
class Event {
 public:
  void record(Stream stream);
  bool ready() const;

  /// Makes later work on `stream` wait for the latest record.
  void make_stream_wait(Stream stream) const;

  /// Blocks until it is ready, driving all other progress meanwhile.
  void wait() const;

 private:
  struct Destroy {
    void operator()(void* handle) const noexcept;
  };
  std::unique_ptr<void, Destroy> handle_;
};

/// Makes later work on `then` wait for all that is on `first` now.
void order(Stream first, Stream then);

/// Blocks until the stream's present work has finished, driving all other progress meanwhile.
void synchronize(Stream stream);

// Memory.

/// Pooled device memory, valid in the order of `stream` from now on. Another stream must wait for
/// this one before it touches the block.
Block allocate(std::size_t bytes, Stream stream);

/// Lets the next wait for the GPU hand back pooled memory that has long been idle.
void review_pool();

/// Names a function that empties another library's cache of device memory, for when an allocation
/// fails.
void set_other_cache(void (*release)()) noexcept;

/// Allocates on the calling thread's current stream.
Allocator& device_pool();

/// Pooled page-locked host memory, which copies and kernels reach without blocking the host. Its
/// `device` is `Device::cpu`.
Block allocate_pinned(std::size_t bytes);

/// Once the block is dropped, keeps its memory from reuse until `stream` has finished what it
/// holds by then. Takes slices too, and ignores memory from elsewhere than the two functions above.
/// A stream that belongs to no `OwnedStream` or `cuda::StreamGuard` must outlive the block.
void record_use(const Block& block, Stream stream);

/// Queues a copy. Each side is device or pinned memory, and must stay until the copy has run.
void copy_bytes(void* to, const void* from, std::size_t bytes, Stream stream);

}  // namespace cohort::detail::gpu
