#pragma once

#include <cstddef>
#include <memory>

#include <cohort/core/device.hpp>

namespace cohort {

/// A run of bytes, kept alive by `data`'s owner.
struct Block {
  std::shared_ptr<std::byte> data;
  std::size_t size = 0;
  Device device = Device::cpu;

  /// A part of this block that keeps the whole alive.
  Block slice(std::size_t offset, std::size_t length) const {
    return {{data, data.get() + offset}, length, device};
  }
};

/// A source of memory for tensors. Blocks may outlive their allocator.
class Allocator {
 public:
  virtual ~Allocator() = default;

  /// Uninitialised memory, aligned for any dtype.
  virtual Block allocate(std::size_t bytes) = 0;
};

/// The default allocator: 64-byte aligned host memory that is reused once freed. Thread-safe.
Allocator& host_pool();

/// `host_pool()`, or the pool of the rank's GPU, which allocates in the current stream's order.
Allocator& default_allocator(Device device);

struct MemoryStatistics {
  std::size_t bytes_in_use = 0;
  std::size_t bytes_cached = 0;
  std::size_t system_allocations = 0;  ///< How often the pool has had to ask the system.
  std::size_t bytes_allocated = 0;     ///< In all, including what has been freed since.
};

MemoryStatistics memory_statistics();

/// Returns the pool's unused memory to the system.
void release_cached_memory();

}  // namespace cohort
