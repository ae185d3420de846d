#include <gtest/gtest.h>

#include <cstdint>

#include <cohort/core/error.hpp>
#include <cohort/core/memory.hpp>

namespace cohort {
namespace {

TEST(HostPool, ReusesAlignedMemory) {
  const std::byte* const first = host_pool().allocate(1000).data.get();
  const std::size_t allocations = memory_statistics().system_allocations;
  const Block again = host_pool().allocate(990);
  EXPECT_EQ(again.data.get(), first);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(first) % 64, 0U);
  EXPECT_EQ(memory_statistics().system_allocations, allocations);
}

TEST(HostPool, GrowingRequestsDoNotGrowTheCacheWithoutBound) {
  release_cached_memory();
  constexpr std::size_t largest = std::size_t{256} << 20;
  for (std::size_t bytes = 1 << 20; bytes <= largest; bytes += bytes / 8)
    host_pool().allocate(bytes);
  EXPECT_LE(memory_statistics().bytes_cached, 3 * largest);
  release_cached_memory();
  EXPECT_EQ(memory_statistics().bytes_cached, 0U);
}

TEST(HostPool, ReportsAnImpossibleRequest) {
  EXPECT_THROW(host_pool().allocate(SIZE_MAX), MemoryError);
}

}  // namespace
}  // namespace cohort
