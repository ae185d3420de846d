#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include <cohort/core/dtype.hpp>

#include "gpu/gpu.hpp"

/// What a backend supplies: the vendor's calls, checked, and no policy. The folder cuda/ has the
/// real one, and absent/ that of a build without CUDA.
namespace cohort::detail::gpu::driver {

struct DeviceInventory {
  int count = 0;
  std::string absence;  ///< Why the count is zero.
};
DeviceInventory query_devices();

/// The GPU that the program has made current on this thread, if any.
std::optional<int> device_in_use();
void make_current(int ordinal);

Stream create_stream(Priority priority);
void destroy_stream(Stream stream) noexcept;

/// Whether the handle means the same stream on every thread.
bool is_shareable(Stream stream) noexcept;

/// Unlike a handle, it is never given to another stream.
std::uint64_t stream_id(Stream stream);

void* create_event();
void destroy_event(void* event) noexcept;
void record_event(void* event, Stream stream);
bool query_event(void* event);
void synchronize_event(void* event);
void wait_for_event(Stream stream, void* event);

/// Null if the memory is used up.
void* allocate(std::size_t bytes, Stream stream);
void free(void* memory, Stream stream);
void trim_pool();

/// Any wait for the GPU in this process then hands back what the pool holds beyond that.
void set_pool_limit(std::size_t bytes);

void* allocate_pinned(std::size_t bytes);
void free_pinned(void* memory);

/// `count` row-major products `c = a b`, or `c += a b`, where each c is packed.
struct Products {
  struct Operand {
    const void* data;
    bool transposed;
    int leading;
    std::int64_t spacing;  ///< Elements from one product's matrix to the next one's.
  };

  DType dtype;
  int m, n, k;
  Operand a, b;
  void* c;
  bool accumulate;
  int count;
};
void multiply(const Products& products, Stream stream);

}  // namespace cohort::detail::gpu::driver
