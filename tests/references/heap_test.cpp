#include "rpc/references/heap.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "rpc/references/owner_lock.hpp"

namespace cohort::detail {
namespace {

class HeapTest : public testing::Test {
 protected:
  std::vector<std::byte> memory_ = std::vector<std::byte>(1 << 16);
  // Misaligned, as MPI's windows may be.
  std::shared_ptr<rpc::Heap> heap_ = std::make_shared<rpc::Heap>(std::span(memory_).subspan(8));
};

TEST_F(HeapTest, BlocksNeverOverlapAndGapsJoinUp) {
  std::mt19937 random(1);
  std::vector<std::pair<Block, std::byte>> blocks;
  int refusals = 0;
  for (int step = 0; step < 3000; ++step) {
    if (const auto block = heap_->allocate(random() % 2000)) {
      ASSERT_EQ(reinterpret_cast<std::uintptr_t>(block->data.get()) % 64, 0U);
      ASSERT_GE(heap_->offset_of(block->data.get()), 8U);
      ASSERT_LE(heap_->offset_of(block->data.get()) + block->size, heap_->size());
      blocks.emplace_back(*block, static_cast<std::byte>(step));
      std::fill_n(block->data.get(), block->size, blocks.back().second);
      continue;
    }
    ++refusals;
    std::swap(blocks[random() % blocks.size()], blocks.back());
    const auto& [block, mark] = blocks.back();
    ASSERT_EQ(std::count(block.data.get(), block.data.get() + block.size, mark), block.size);
    blocks.pop_back();
  }
  EXPECT_GT(refusals, 100);
  blocks.clear();
  EXPECT_EQ(heap_->bytes_in_use(), 0U);
  EXPECT_TRUE(heap_->allocate(heap_->size() - 192));
  EXPECT_FALSE(heap_->allocate(SIZE_MAX));
}

TEST_F(HeapTest, ALockSurvivesTheMoveOutOfTheHeap) {
  const Tensor tensor = Tensor::arange(4);
  const auto owner_lock = rpc::OwnerLock::of(tensor.storage());
  ValueInfo info;
  ASSERT_TRUE(owner_lock->place(tensor, heap_, info));
  ASSERT_NE(info.seqlock, 0U);
  rpc::LockAttempt first;
  ASSERT_TRUE(owner_lock->try_lock(first));
  const std::uint64_t version = tensor.storage()->version();

  for (const auto& storage : heap_->close()) rpc::OwnerLock::of(storage)->move_out(*storage);
  std::ranges::fill(memory_, std::byte{0xff});
  EXPECT_EQ(tensor.to_vector<int>(), std::vector({0, 1, 2, 3}));
  EXPECT_EQ(tensor.storage()->version(), version);
  rpc::LockAttempt second;
  EXPECT_FALSE(owner_lock->try_lock(second));
  owner_lock->unlock();
  EXPECT_TRUE(owner_lock->try_lock(second));
}

TEST(SeqLock, AWaiterGoesBeforeALaterArrival) {
  rpc::SeqLock seqlock;
  rpc::LockAttempt holder;
  rpc::LockAttempt waiter;
  rpc::LockAttempt later;
  ASSERT_TRUE(holder.try_lock(seqlock));
  EXPECT_FALSE(waiter.try_lock(seqlock));
  seqlock.unlock();
  EXPECT_FALSE(later.try_lock(seqlock));
  EXPECT_TRUE(waiter.try_lock(seqlock));
}

}  // namespace
}  // namespace cohort::detail
