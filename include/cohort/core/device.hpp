#pragma once

#include <cstdint>
#include <string>

/// Marks a function that kernels call, so that one body serves the host and a GPU.
#ifdef __CUDACC__
#define COHORT_HOST_DEVICE __host__ __device__
#else
#define COHORT_HOST_DEVICE
#endif

namespace cohort {

/// Where memory lives. A rank drives at most one GPU, so a device needs no index.
enum class Device : std::uint8_t { cpu, cuda };

/// A borrowed queue of device work, such as a `cudaStream_t`. Host memory ignores it.
struct Stream {
  void* handle = nullptr;

  friend bool operator==(Stream, Stream) = default;
};

std::string to_string(Device device);

}  // namespace cohort
