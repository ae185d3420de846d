#pragma once

#include <cstddef>
#include <string>

#include <cohort/core/device.hpp>

/// The rank's GPU. These exist in every build. Those that need a GPU throw `DeviceError` without
/// one, saying why. None is collective.
namespace cohort::cuda {

/// Whether Cohort was built with CUDA, and finds a driver and a GPU.
bool is_available() noexcept;

/// How many GPUs this process sees.
int device_count() noexcept;

/// Chooses the rank's GPU. Throws `StateError` if Cohort uses another already.
void set_device(int ordinal);

/// The rank's GPU. Without `set_device`, the first use decides: it takes the GPU that the calling
/// thread has made current in CUDA, or else goes by the rank's number within its host.
int device();

/// As in "NVIDIA H100 80GB HBM3".
std::string device_name();

/// The stream on which this thread's tensor operations run: CUDA's legacy default stream, unless
/// a `StreamGuard` says otherwise.
Stream current_stream() noexcept;

/// Blocks until the current stream has finished its work, driving communication meanwhile. Throws
/// `ArgumentError` if a kernel has met a bad index since the last such error.
void synchronize();

/// Options of `StreamGuard`.
struct StreamGuardOptions {
  /// Makes the stream wait for the one that was current, and that one wait for it when the guard
  /// ends. Turn this off to let the two overlap; ordering them is then the caller's job.
  bool ordered = true;
};

/// Makes the caller's stream current on this thread for a scope. The stream need only outlive the
/// guard. Memory of tensors used in the scope is not reused before the work queued in the scope,
/// the caller's own kernels included, has finished. Never blocks.
class StreamGuard {
 public:
  explicit StreamGuard(Stream stream, const StreamGuardOptions& options = {});
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;
  ~StreamGuard();

 private:
  Stream stream_;
  Stream outer_;
  bool ordered_;
};

struct MemoryStatistics {
  std::size_t bytes_in_use = 0;
  std::size_t peak_bytes_in_use = 0;
  std::size_t pinned_bytes = 0;  ///< Page-locked host memory for transfers, in use or cached.
};

MemoryStatistics memory_statistics();

/// Waits for the current stream, and returns unused GPU and pinned memory to the system.
void release_cached_memory();

}  // namespace cohort::cuda
