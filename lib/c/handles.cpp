#include "c/handles.hpp"

#include <array>
#include <atomic>
#include <mutex>

namespace cohort::detail::c {
namespace {

static_assert(sizeof(void*) == sizeof(std::uint64_t));

constexpr std::uint32_t page_size = 1 << 12;
constexpr std::uint32_t page_count = 1 << 12;
constexpr int index_bits = 24;

struct Slot {
  std::atomic<std::uint64_t> handle = 0;  ///< 0 while it is free.
  const std::string_view* kind = nullptr;
  std::shared_ptr<void> object;
  std::uint32_t next_free = 0;
};

/// Pages never move and are never freed, so that readers need no lock, even during exit.
struct Table {
  Slot* slot(std::uint64_t handle) const noexcept {
    Slot* const page = pages[handle / page_size % page_count].load(std::memory_order_acquire);
    return page == nullptr ? nullptr : page + handle % page_size;
  }

  std::mutex mutex;
  std::array<std::atomic<Slot*>, page_count> pages{};
  std::uint64_t made = 0;
  std::uint32_t used = 0;
  std::uint32_t first_free = 0;  ///< Equal to `used` if none is.
};

constinit Table table;

Slot& live_slot(const void* handle, const std::string_view* kind) {
  const std::string_view wanted = kind != nullptr ? *kind : "Cohort";
  if (handle == nullptr) fail<HandleError>("the {} handle is null", wanted);
  const auto number = reinterpret_cast<std::uint64_t>(handle);
  Slot* const slot = table.slot(number);
  if (slot == nullptr || slot->handle.load(std::memory_order_acquire) != number) {
    fail<HandleError>("the {} handle has been destroyed, or was never made", wanted);
  }
  if (kind != nullptr && slot->kind != kind) {
    fail<HandleError>("a {} was passed in place of a {}", *slot->kind, wanted);
  }
  return *slot;
}

}  // namespace

void* add_object(std::shared_ptr<void> object, const std::string_view* kind) {
  const std::lock_guard lock(table.mutex);
  const std::uint32_t index = table.first_free;
  if (index == table.used) {
    if (index == page_size * page_count) {
      fail<StateError>("{} handles are alive, the limit; destroy those that are done", index);
    }
    if (index % page_size == 0) table.pages[index / page_size] = new Slot[page_size];
    table.slot(index)->next_free = ++table.used;
  }
  Slot& slot = *table.slot(index);
  table.first_free = slot.next_free;
  slot.kind = kind;
  slot.object = std::move(object);
  // No address in a process has the top bit.
  const std::uint64_t number = std::uint64_t{1} << 63 | ++table.made << index_bits | index;
  slot.handle.store(number, std::memory_order_release);
  return reinterpret_cast<void*>(number);
}

const std::shared_ptr<void>& find_object(const void* handle, const std::string_view* kind) {
  return live_slot(handle, kind).object;
}

std::shared_ptr<void> remove_object(const void* handle, const std::string_view* kind) {
  const std::lock_guard lock(table.mutex);
  Slot& slot = live_slot(handle, kind);
  const auto index = static_cast<std::uint32_t>(slot.handle.exchange(0) % (1 << index_bits));
  slot.next_free = std::exchange(table.first_free, index);
  return std::move(slot.object);
}

}  // namespace cohort::detail::c

cohort_status cohort_destroy(void* handle) {
  using namespace cohort::detail::c;
  return guarded(__func__, [&] {
    if (handle != nullptr) remove_object(handle, nullptr);
  });
}
