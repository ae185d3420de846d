#include "comm/transport/shm/shared_arrays.hpp"

#include <map>
#include <mutex>

namespace cohort::detail::comm {
namespace {

struct Entry {
  const std::byte* end;
  std::uint64_t id;
};

struct Registry {
  std::mutex mutex;
  std::map<const std::byte*, Entry, std::greater<>> by_start;
};

Registry& registry() {
  static auto* const instance = new Registry;  // Never destroyed: static tensors may outlive it.
  return *instance;
}

}  // namespace

Block register_shared(std::shared_ptr<Segment> segment, std::uint64_t id) {
  std::byte* const start = segment->data();
  const std::size_t size = segment->size();
  const auto release = [segment = std::move(segment)](std::byte* address) mutable {
    const std::lock_guard lock(registry().mutex);
    registry().by_start.erase(address);
    segment.reset();
  };
  Block block{{start, release}, size, Device::cpu};
  const std::lock_guard lock(registry().mutex);
  registry().by_start[start] = {start + size, id};
  return block;
}

SharedAddress find_shared(Bytes data) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().by_start.lower_bound(data.data());
  if (found == registry().by_start.end()) return {};
  const auto& [start, entry] = *found;
  if (std::greater<>()(data.data() + data.size(), entry.end)) return {};
  return {entry.id, static_cast<std::uint64_t>(data.data() - start)};
}

}  // namespace cohort::detail::comm
