#include <cohort/core/memory.hpp>

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "core/error/report.hpp"

namespace cohort {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20;

// Four size classes to each doubling, so at most a fifth of a block is wasted.
constexpr std::size_t class_count = 4 * 56;

constexpr std::size_t class_size(std::size_t index) { return (4 + index % 4) << (index / 4 + 4); }

constexpr std::size_t class_of(std::size_t bytes) {
  if (bytes <= class_size(0)) return 0;
  const std::size_t shift = std::bit_width(bytes - 1) - 3;
  return (shift - 4) * 4 + ((bytes - 1) >> shift) - 3;
}

static_assert(class_size(class_of(64)) == 64 && class_size(class_of(65)) == 80 &&
              class_size(class_of(4096)) == 4096 && class_size(class_of(4097)) == 5120);

class HostPool final : public Allocator {
 public:
  Block allocate(std::size_t bytes) override {
    if (bytes > class_size(class_count - 1)) out_of_memory(bytes);
    const std::size_t index = class_of(bytes);
    const auto recycle = [this, index](std::byte* memory) { deallocate(memory, index); };
    return {{take(index), recycle}, bytes, Device::cpu};
  }

  MemoryStatistics statistics() {
    const std::lock_guard lock(mutex_);
    return statistics_;
  }

  void release() {
    const std::lock_guard lock(mutex_);
    shrink_to(0);
    peak_ = statistics_.bytes_in_use;
  }

 private:
  /// A cached block holds the link to the next, so freeing never allocates.
  struct Link {
    Link* next;
  };

  [[noreturn]] static void out_of_memory(std::size_t bytes) {
    detail::fail<MemoryError>("cannot allocate {} bytes of host memory", bytes);
  }

  std::byte* take(std::size_t index) {
    const std::size_t size = class_size(index);
    const std::lock_guard lock(mutex_);
    void* memory = free_[index];
    if (memory != nullptr) {
      free_[index] = free_[index]->next;
      statistics_.bytes_cached -= size;
    } else {
      // Ever-changing sizes must not grow the cache without bound.
      shrink_to(std::max(2 * peak_, std::size_t{64} << 20));
      memory = from_system(size);
    }
    statistics_.bytes_in_use += size;
    statistics_.bytes_allocated += size;
    peak_ = std::max(peak_, statistics_.bytes_in_use);
    return static_cast<std::byte*>(memory);
  }

  void* from_system(std::size_t size) {
    const std::size_t alignment = size >= huge_page ? huge_page : 64;
    void* memory = nullptr;
    if (posix_memalign(&memory, alignment, size) != 0) {
      shrink_to(0);
      if (posix_memalign(&memory, alignment, size) != 0) out_of_memory(size);
    }
    if (size >= huge_page) madvise(memory, size, MADV_HUGEPAGE);  // A hint: failure is harmless.
    ++statistics_.system_allocations;
    return memory;
  }

  void deallocate(std::byte* memory, std::size_t index) noexcept {
    const std::lock_guard lock(mutex_);
    free_[index] = new (memory) Link{free_[index]};
    statistics_.bytes_in_use -= class_size(index);
    statistics_.bytes_cached += class_size(index);
  }

  void shrink_to(std::size_t bytes) noexcept {
    for (std::size_t index = class_count; index-- > 0 && statistics_.bytes_cached > bytes;) {
      while (free_[index] != nullptr && statistics_.bytes_cached > bytes) {
        std::free(std::exchange(free_[index], free_[index]->next));
        statistics_.bytes_cached -= class_size(index);
      }
    }
  }

  std::mutex mutex_;
  std::array<Link*, class_count> free_{};
  MemoryStatistics statistics_;
  std::size_t peak_ = 0;
};

HostPool& pool() {
  static auto* const instance = new HostPool;  // Never destroyed: static tensors may outlive it.
  return *instance;
}

}  // namespace

Allocator& host_pool() { return pool(); }
MemoryStatistics memory_statistics() { return pool().statistics(); }
void release_cached_memory() { pool().release(); }

}  // namespace cohort
