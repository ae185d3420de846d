// Device memory comes from CUDA's stream-ordered pool, and pinned memory from a cache of our own.

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <limits>
#include <list>
#include <map>
#include <mutex>

#include "core/error/report.hpp"
#include "core/os/never_destroyed.hpp"
#include "gpu/driver.hpp"
#include "gpu/stream_uses.hpp"

namespace cohort {
namespace detail::gpu {
namespace {

struct IdlePinned {
  std::byte* memory;
  Event last_use;
};

/// Decides how much the pool keeps. Work that repeats finds all its memory again, but what has lain
/// idle for a second goes back to the other users of the GPU.
class PoolLimit {
 public:
  void update(std::size_t in_use) {
    recent_peak_ = std::max(recent_peak_, in_use);
    if (in_use > needed_) {
      needed_ = in_use;
      if (std::exchange(limited_, false))
        driver::set_pool_limit(std::numeric_limits<std::size_t>::max());
    }
    const auto now = std::chrono::steady_clock::now();
    if (now < next_review_) return;
    next_review_ = now + std::chrono::seconds(1);
    const std::size_t peak = std::exchange(recent_peak_, in_use);
    if (2 * peak >= needed_) return;
    needed_ = peak;
    limited_ = true;
    driver::set_pool_limit(2 * peak);  // With room for fragmentation.
  }

 private:
  std::size_t needed_ = 0;
  std::size_t recent_peak_ = 0;
  std::chrono::steady_clock::time_point next_review_;
  bool limited_ = true;  ///< A new pool keeps nothing.
};

std::atomic<void (*)()> release_other_cache = nullptr;

struct Pools {
  std::mutex mutex;
  cuda::MemoryStatistics statistics;
  PoolLimit limit;
  std::map<std::size_t, std::list<IdlePinned>> idle_pinned;  ///< By size, oldest first.
};

Pools& pools() { return never_destroyed<Pools>(); }

/// The deleter of a block, through which `record_use` finds its streams.
struct Release {
  void operator()(std::byte* memory) const noexcept {
    try {
      pinned ? release_pinned(memory) : release_device(memory);
    } catch (const std::exception&) {
      // CUDA has failed for good, which the next call reports, or is being unloaded.
    }
  }

  void release_device(std::byte* memory) const {
    uses.finish([memory](Stream last) { driver::free(memory, last); });
    const std::lock_guard lock(pools().mutex);
    pools().statistics.bytes_in_use -= size;
  }

  void release_pinned(std::byte* memory) const {
    IdlePinned idle{memory, {}};
    uses.finish([&](Stream last) { idle.last_use.record(last); });
    const std::lock_guard lock(pools().mutex);
    pools().idle_pinned[size].push_back(std::move(idle));
  }

  std::size_t size;
  bool pinned;
  StreamUses uses{};
};

std::byte* take_idle_pinned(std::size_t size) {
  const std::lock_guard lock(pools().mutex);
  auto& idle = pools().idle_pinned[size];
  // The oldest is the likeliest to be ready, and the newest may never have been on a stream.
  if (idle.empty()) return nullptr;
  auto found = idle.begin();
  if (!found->last_use.ready()) {
    if (idle.size() == 1 || !(found = std::prev(idle.end()))->last_use.ready()) return nullptr;
  }
  std::byte* memory = found->memory;
  idle.erase(found);
  return memory;
}

/// Lets the frees that are queued take effect, and hands what is then unused back.
void trim(Stream stream) {
  synchronize(stream);
  synchronize(reclaiming_stream());
  driver::trim_pool();
}

class DevicePool final : public Allocator {
 public:
  Block allocate(std::size_t bytes) override {
    return gpu::allocate(bytes, cuda::current_stream());
  }
};

}  // namespace

Block allocate(std::size_t bytes, Stream stream) {
  const std::size_t size = std::max<std::size_t>(bytes, 1);
  void* memory = driver::allocate(size, stream);
  if (memory == nullptr) {
    trim(stream);
    if (const auto release = release_other_cache.load()) release();
    memory = driver::allocate(size, stream);
  }
  if (memory == nullptr) {
    fail<DeviceError>(
        "cuda: cannot allocate {} bytes on GPU {}, of whose {} bytes this rank uses {}; use a "
        "smaller batch or model",
        bytes, cuda::device(), describe(cuda::device()).memory_bytes,
        cuda::memory_statistics().bytes_in_use);
  }
  {
    const std::lock_guard lock(pools().mutex);
    cuda::MemoryStatistics& statistics = pools().statistics;
    statistics.bytes_in_use += size;
    statistics.peak_bytes_in_use = std::max(statistics.peak_bytes_in_use, statistics.bytes_in_use);
  }
  Block block{{static_cast<std::byte*>(memory), Release{size, false}}, bytes, Device::cuda};
  record_use(block, stream);
  review_pool();
  return block;
}

void review_pool() {
  const std::lock_guard lock(pools().mutex);
  pools().limit.update(pools().statistics.bytes_in_use);
}

void set_other_cache(void (*release)()) noexcept { release_other_cache = release; }

Allocator& device_pool() { return never_destroyed<DevicePool>(); }

Block allocate_pinned(std::size_t bytes) {
  const std::size_t size = std::bit_ceil(std::max<std::size_t>(bytes, 4096));
  std::byte* memory = take_idle_pinned(size);
  if (memory == nullptr) {
    memory = static_cast<std::byte*>(driver::allocate_pinned(size));
    const std::lock_guard lock(pools().mutex);
    pools().statistics.pinned_bytes += size;
  }
  return {{memory, Release{size, true}}, bytes, Device::cpu};
}

void record_use(const Block& block, Stream stream) {
  if (auto* release = std::get_deleter<Release>(block.data)) release->uses.add(stream);
}

}  // namespace detail::gpu

Allocator& default_allocator(Device device) {
  return device == Device::cpu ? host_pool() : detail::gpu::device_pool();
}

cuda::MemoryStatistics cuda::memory_statistics() {
  const std::lock_guard lock(detail::gpu::pools().mutex);
  return detail::gpu::pools().statistics;
}

void cuda::release_cached_memory() {
  namespace gpu = detail::gpu;
  gpu::require("cuda::release_cached_memory");
  gpu::trim(current_stream());
  const std::lock_guard lock(gpu::pools().mutex);
  for (auto& [size, idle] : gpu::pools().idle_pinned) {
    for (auto entry = idle.begin(); entry != idle.end();) {
      if (!entry->last_use.ready()) {
        ++entry;
        continue;
      }
      gpu::driver::free_pinned(entry->memory);
      gpu::pools().statistics.pinned_bytes -= size;
      entry = idle.erase(entry);
    }
  }
}

}  // namespace cohort
