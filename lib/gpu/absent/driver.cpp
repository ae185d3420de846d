// The backend of a build without CUDA.

#include "gpu/driver.hpp"

#include "core/error/report.hpp"

namespace cohort::detail::gpu {
namespace {

[[noreturn]] void throw_no_gpu() {
  fail<DeviceError>("Device::cuda: needs a GPU, but {}", absence());
}

}  // namespace

DeviceInfo describe(int) { throw_no_gpu(); }
Versions versions() noexcept { return {}; }
void copy_bytes(void*, const void*, std::size_t, Stream) { throw_no_gpu(); }

namespace driver {

DeviceInventory query_devices() {
  return {0, "Cohort was built without CUDA; configure it with -DCOHORT_CUDA=ON"};
}
std::optional<int> device_in_use() { throw_no_gpu(); }
void make_current(int) { throw_no_gpu(); }
Stream create_stream(Priority) { throw_no_gpu(); }
void destroy_stream(Stream) noexcept {}
bool is_shareable(Stream) noexcept { return true; }
std::uint64_t stream_id(Stream) { throw_no_gpu(); }
void* create_event() { throw_no_gpu(); }
void destroy_event(void*) noexcept {}
void record_event(void*, Stream) { throw_no_gpu(); }
bool query_event(void*) { throw_no_gpu(); }
void synchronize_event(void*) { throw_no_gpu(); }
void wait_for_event(Stream, void*) { throw_no_gpu(); }
void* allocate(std::size_t, Stream) { throw_no_gpu(); }
void free(void*, Stream) { throw_no_gpu(); }
void trim_pool() { throw_no_gpu(); }
void set_pool_limit(std::size_t) { throw_no_gpu(); }
void* allocate_pinned(std::size_t) { throw_no_gpu(); }
void free_pinned(void*) { throw_no_gpu(); }
void multiply(const Products&, Stream) { throw_no_gpu(); }

}  // namespace driver
}  // namespace cohort::detail::gpu
