#include "gpu/stream_uses.hpp"

#include <algorithm>
#include <mutex>

#include "core/error/report.hpp"
#include "core/os/never_destroyed.hpp"
#include "gpu/driver.hpp"

namespace cohort::detail::gpu {
namespace {

struct Registration {
  Stream stream;
  std::uint64_t number;
  int holders;
};

struct StreamRegistry {
  std::vector<Registration>::iterator find(Stream stream) {
    return std::ranges::find(open, stream, &Registration::stream);
  }

  bool has_ended(std::uint64_t number) const {
    return number != 0 && std::ranges::find(open, number, &Registration::number) == open.end();
  }

  std::mutex mutex;
  std::vector<Registration> open;
  std::uint64_t issued = 0;
};

StreamRegistry& stream_registry() { return never_destroyed<StreamRegistry>(); }

}  // namespace

Stream reclaiming_stream() {
  static const Stream stream = driver::create_stream(Priority::normal);
  return stream;
}

void register_stream(Stream stream) {
  if (stream == Stream{}) return;  // The default stream lives for ever.
  StreamRegistry& all = stream_registry();
  const std::lock_guard lock(all.mutex);
  if (const auto registration = all.find(stream); registration != all.open.end()) {
    ++registration->holders;
  } else {
    all.open.push_back({stream, ++all.issued, 1});
  }
}

void unregister_stream(Stream stream) noexcept {
  StreamRegistry& all = stream_registry();
  const std::lock_guard lock(all.mutex);
  const auto registration = all.find(stream);
  if (registration == all.open.end() || --registration->holders > 0) return;
  all.open.erase(registration);
  try {
    order(stream, reclaiming_stream());
  } catch (const DeviceError&) {
    // CUDA has failed for good or is being unloaded, so no memory will be reused.
  }
}

void StreamUses::add(Stream stream) {
  StreamRegistry& all = stream_registry();
  const std::lock_guard lock(all.mutex);
  const auto registration = all.find(stream);
  const Use use{stream, registration == all.open.end() ? 0 : registration->number};
  if (std::ranges::find(uses_, use) != uses_.end()) return;
  outlived_any_ |=
      std::erase_if(uses_, [&](const Use& old) { return all.has_ended(old.registration); }) > 0;
  uses_.push_back(use);
}

void StreamUses::finish(const void* last, void (*call)(const void*, Stream)) const {
  StreamRegistry& all = stream_registry();
  const std::lock_guard lock(all.mutex);
  if (uses_.empty()) return;
  if (uses_.size() == 1 && !outlived_any_ && !all.has_ended(uses_[0].registration)) {
    return call(last, uses_[0].stream);
  }
  // Making one of the streams wait for the others would hold up its work.
  for (const Use& use : uses_) {
    if (!all.has_ended(use.registration)) order(use.stream, reclaiming_stream());
  }
  call(last, reclaiming_stream());
}

}  // namespace cohort::detail::gpu
