// The backend of a build without CUDA.

#include "gpu/driver.hpp"

#include "core/error/report.hpp"

namespace cohort::detail::gpu {
namespace {

[[noreturn]] void refuse() { fail<DeviceError>("Device::cuda: needs a GPU, but {}", absence()); }

}  // namespace

DeviceInfo describe(int) { refuse(); }
Versions versions() noexcept { return {}; }
void copy_bytes(void*, const void*, std::size_t, Stream) { refuse(); }

namespace driver {

DeviceInventory query_devices() {
  return {0, "Cohort was built without CUDA; configure it with -DCOHORT_CUDA=ON"};
}
std::optional<int> device_in_use() { refuse(); }
void make_current(int) { refuse(); }
Stream create_stream(Priority) { refuse(); }
void destroy_stream(Stream) noexcept {}
bool is_shareable(Stream) noexcept { return true; }
std::uint64_t stream_id(Stream) { refuse(); }
void* create_event() { refuse(); }
void destroy_event(void*) noexcept {}
void record_event(void*, Stream) { refuse(); }
bool query_event(void*) { refuse(); }
void synchronize_event(void*) { refuse(); }
void wait_for_event(Stream, void*) { refuse(); }
void* allocate(std::size_t, Stream) { refuse(); }
void free(void*, Stream) { refuse(); }
void trim_pool() { refuse(); }
void set_pool_limit(std::size_t) { refuse(); }
void* allocate_pinned(std::size_t) { refuse(); }
void free_pinned(void*) { refuse(); }
void multiply(const Products&, Stream) { refuse(); }

}  // namespace driver
}  // namespace cohort::detail::gpu
