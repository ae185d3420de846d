#include "gpu/stream_uses.hpp"

#include <algorithm>
#include <mutex>

#include "core/error/report.hpp"
#include "gpu/driver.hpp"

namespace cohort::detail::gpu {
namespace {

struct StreamUse {
  Stream stream;
  std::uint64_t number;
  int holders;
};

struct Loans {
  std::vector<StreamUse>::iterator find(Stream stream) {
    return std::ranges::find(open, stream, &StreamUse::stream);
  }

  bool has_ended(std::uint64_t number) const {
    return number != 0 && std::ranges::find(open, number, &StreamUse::number) == open.end();
  }

  std::mutex mutex;
  std::vector<StreamUse> open;
  std::uint64_t issued = 0;
};

Loans& loans() {
  static auto* const instance = new Loans;  // Never destroyed: static tensors may outlive it.
  return *instance;
}

}  // namespace

Stream reclaiming_stream() {
  static const Stream stream = driver::create_stream(Priority::normal);
  return stream;
}

void begin_loan(Stream stream) {
  if (stream == Stream{}) return;  // The default stream lives for ever.
  Loans& all = loans();
  const std::lock_guard lock(all.mutex);
  if (const auto loan = all.find(stream); loan != all.open.end()) {
    ++loan->holders;
  } else {
    all.open.push_back({stream, ++all.issued, 1});
  }
}

void end_loan(Stream stream) noexcept {
  Loans& all = loans();
  const std::lock_guard lock(all.mutex);
  const auto loan = all.find(stream);
  if (loan == all.open.end() || --loan->holders > 0) return;
  all.open.erase(loan);
  try {
    order(stream, reclaiming_stream());
  } catch (const DeviceError&) {
    // CUDA has failed for good or is being unloaded, so no memory will be reused.
  }
}

void StreamUses::add(Stream stream) {
  Loans& all = loans();
  const std::lock_guard lock(all.mutex);
  const auto loan = all.find(stream);
  const Use use{stream, loan == all.open.end() ? 0 : loan->number};
  if (std::ranges::find(uses_, use) != uses_.end()) return;
  outlived_any_ |=
      std::erase_if(uses_, [&](const Use& old) { return all.has_ended(old.loan); }) > 0;
  uses_.push_back(use);
}

void StreamUses::finish(const void* last, void (*call)(const void*, Stream)) const {
  Loans& all = loans();
  const std::lock_guard lock(all.mutex);
  if (uses_.empty()) return;
  if (uses_.size() == 1 && !outlived_any_ && !all.has_ended(uses_[0].loan)) {
    return call(last, uses_[0].stream);
  }
  // Making one of the streams wait for the others would hold up its work.
  for (const Use& use : uses_) {
    if (!all.has_ended(use.loan)) order(use.stream, reclaiming_stream());
  }
  call(last, reclaiming_stream());
}

}  // namespace cohort::detail::gpu
