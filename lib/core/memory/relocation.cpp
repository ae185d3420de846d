#include "core/memory/relocation.hpp"

#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

#include <cohort/core/view.hpp>

#include "core/error/report.hpp"

namespace cohort::detail::inline core {
namespace {

struct RelocationTable {
  struct Entry {
    std::byte* base;
    Device device;
  };

  std::mutex mutex;
  std::unordered_map<std::uint64_t, Entry> entries;
  /// By storage, `relocation_count` just after its replacement. An entry outlives its storage, as
  /// the views may.
  std::unordered_map<std::uint64_t, std::uint64_t> replacements;
  std::map<std::pair<std::uint64_t, std::uintptr_t>, std::weak_ptr<RelocationFollower>> followers;
};

RelocationTable& relocation_table() {
  static auto* const instance = new RelocationTable;  // Static tensors may outlive a static one.
  return *instance;
}

std::vector<std::shared_ptr<RelocationFollower>> followers_of(std::uint64_t storage) {
  std::vector<std::shared_ptr<RelocationFollower>> found;
  RelocationTable& table = relocation_table();
  const std::lock_guard lock(table.mutex);
  for (auto entry = table.followers.lower_bound({storage, 0});
       entry != table.followers.end() && entry->first.first == storage; ++entry) {
    if (auto follower = entry->second.lock()) found.push_back(std::move(follower));
  }
  return found;
}

}  // namespace

void note_relocation(std::uint64_t storage, const Block& place) {
  for (const auto& follower : followers_of(storage)) follower->follow(place);
  RelocationTable& table = relocation_table();
  const std::lock_guard lock(table.mutex);
  table.entries[storage] = {place.data.get(), place.device};
  relocation_count.fetch_add(1, std::memory_order_relaxed);
}

void note_replacement(std::uint64_t storage) {
  RelocationTable& table = relocation_table();
  const std::lock_guard lock(table.mutex);
  table.replacements[storage] = relocation_count.fetch_add(1, std::memory_order_relaxed) + 1;
}

void RelocationFollower::enrol(const std::shared_ptr<RelocationFollower>& follower) {
  RelocationTable& table = relocation_table();
  const std::lock_guard lock(table.mutex);
  table.followers[{follower->storage_, reinterpret_cast<std::uintptr_t>(follower.get())}] =
      follower;
}

RelocationFollower::~RelocationFollower() {
  RelocationTable& table = relocation_table();
  const std::lock_guard lock(table.mutex);
  table.followers.erase({storage_, reinterpret_cast<std::uintptr_t>(this)});
}

void forget_relocation(std::uint64_t storage) noexcept {
  RelocationTable& table = relocation_table();
  const std::lock_guard lock(table.mutex);
  table.entries.erase(storage);
}

}  // namespace cohort::detail::inline core

namespace cohort::detail {

std::atomic<std::uint64_t> relocation_count = 0;

void* relocated(const StorageLink& link, const void* address, Device device) {
  RelocationTable& table = relocation_table();
  const std::lock_guard lock(table.mutex);
  const auto replaced = table.replacements.find(link.storage);
  if (replaced != table.replacements.end() && link.relocations < replaced->second) {
    fail<StateError>("the view is of memory that Module::to has since replaced; take a new view");
  }
  const auto found = table.entries.find(link.storage);
  if (found == table.entries.end()) return const_cast<void*>(address);
  if (found->second.device != device) {
    fail<StateError>("the view is of memory on {}, but its tensor has moved to {}; take a new view",
                     to_string(device), to_string(found->second.device));
  }
  return found->second.base + (reinterpret_cast<std::uintptr_t>(address) - link.base);
}

}  // namespace cohort::detail
