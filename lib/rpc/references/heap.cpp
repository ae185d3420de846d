#include "rpc/references/heap.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cassert>

#include "comm/internal.hpp"

namespace cohort::detail::rpc {
namespace {

constexpr std::size_t line = 64;

}  // namespace

Heap::Heap(std::span<std::byte> memory, std::string directory)
    : memory_(memory), directory_(std::move(directory)) {
  const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
  const std::size_t first = comm::round_up(address + line, line) - address;
  committed_ = first;
  if (memory.size() >= first + line) add_free(first, (memory.size() - first) / line * line);
}

std::optional<Block> Heap::allocate(std::size_t bytes) {
  if (bytes > memory_.size()) return {};
  const std::size_t size = comm::round_up(std::max<std::size_t>(bytes, 1), line);
  const std::optional<std::size_t> offset = find_and_commit(size);
  if (!offset) return {};
  const auto release = [self = shared_from_this(), size](std::byte* address) {
    self->deallocate(self->offset_of(address), size);
  };
  return Block{{memory_.data() + *offset, release}, bytes, Device::cpu};
}

std::optional<std::size_t> Heap::find_and_commit(std::size_t size) {
  const std::lock_guard lock(mutex_);
  const auto best = free_by_size_.lower_bound({size, 0});
  if (closed_ || best == free_by_size_.end()) return {};
  const auto [room, offset] = *best;
  if (!commit(offset + size)) return {};
  remove_free(free_by_offset_.find(offset));
  if (room > size) add_free(offset + size, room - size);
  in_use_ += size;
  return offset;
}

void Heap::deallocate(std::size_t offset, std::size_t size) noexcept {
  const std::lock_guard lock(mutex_);
  assert(size <= in_use_ && !free_by_offset_.contains(offset));
  in_use_ -= size;
  if (const auto after = free_by_offset_.find(offset + size); after != free_by_offset_.end()) {
    size += after->second;
    remove_free(after);
  }
  if (auto before = free_by_offset_.lower_bound(offset); before != free_by_offset_.begin()) {
    --before;
    if (before->first + before->second == offset) {
      offset = before->first;
      size += before->second;
      remove_free(before);
    }
  }
  add_free(offset, size);
}

void Heap::add_free(std::size_t offset, std::size_t size) {
  free_by_offset_.emplace(offset, size);
  free_by_size_.emplace(size, offset);
}

void Heap::remove_free(std::map<std::size_t, std::size_t>::iterator range) noexcept {
  free_by_size_.erase({range->second, range->first});
  free_by_offset_.erase(range);
}

// Shared memory gets its pages at the first touch, which is a SIGBUS if the file system is full.
// When a system call is the first to touch them, it fails instead.
bool Heap::commit(std::size_t end) {
  if (end <= committed_) return true;
  const std::size_t ahead = std::min(comm::round_up(end, std::size_t{256} << 10), memory_.size());
  const int zeros = open("/dev/zero", O_RDONLY | O_CLOEXEC);
  committed_ +=
      comm::take_pages(directory_, ahead - committed_, [&](std::size_t at, std::size_t size) {
        for (const std::size_t stop = at + size; at < stop;) {
          const ssize_t count = read(zeros, &memory_[committed_ + at], stop - at);
          if (count <= 0) return false;
          at += count;
        }
        return true;
      });
  ::close(zeros);
  return end <= committed_;
}

std::size_t Heap::bytes_in_use() const {
  const std::lock_guard lock(mutex_);
  return in_use_;
}

void Heap::add_storage(const AccessGuard* key, const std::shared_ptr<Storage>& storage) {
  const std::lock_guard lock(mutex_);
  storages_[key] = storage;
}

void Heap::forget(const AccessGuard* key) noexcept {
  const std::lock_guard lock(mutex_);
  storages_.erase(key);
}

std::vector<std::shared_ptr<Storage>> Heap::close() {
  std::vector<std::shared_ptr<Storage>> storages;
  const std::lock_guard lock(mutex_);
  closed_ = true;
  storages.reserve(storages_.size());
  for (const auto& [key, listed] : storages_) {
    if (auto storage = listed.lock()) storages.push_back(std::move(storage));
  }
  return storages;
}

}  // namespace cohort::detail::rpc
