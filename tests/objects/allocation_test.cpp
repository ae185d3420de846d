#include <climits>
#include <cstdlib>
#include <new>

#include <cohort/comm/objects.hpp>

#include "support/mpi_test.hpp"

namespace {
thread_local int allocations = 0;
}

void* operator new(std::size_t size) {
  ++allocations;
  if (void* memory = std::malloc(std::max<std::size_t>(size, 1))) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace {

using namespace cohort;
using test::world;

/// The least of many tries, since the first call and any long wait have costs of their own.
template <class Body>
int allocations_of(Body body) {
  int least = INT_MAX;
  for (int i = 0; i < 200; ++i) {
    const int before = allocations;
    body();
    least = std::min(least, allocations - before);
  }
  return least;
}

struct Status {
  int step;
  std::string host;
};

TEST(Allocation, ASmallObjectCostsOnlyItsResult) {
  Status status{1, "short"};
  EXPECT_EQ(allocations_of([&] { all_gather_object(world(), status); }), 1);
  EXPECT_EQ(allocations_of([&] { broadcast_object(world(), status, 0); }), 0);
}

TEST(Allocation, LargeArraysNeedNoBuffer) {
  const std::vector<double> mine(1 << 20, world().rank());
  release_cached_memory();
  const MemoryStatistics before = memory_statistics();
  EXPECT_EQ(all_gather_object(world(), mine).back().back(), world().size() - 1);
  EXPECT_EQ(memory_statistics().system_allocations, before.system_allocations);
}

}  // namespace
