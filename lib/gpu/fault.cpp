#include "gpu/fault.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "core/error/report.hpp"
#include "gpu/driver.hpp"

namespace cohort::detail::gpu {
namespace {

struct Faults {
  std::mutex mutex;
  Fault* note = nullptr;
  std::vector<std::pair<std::string, std::string>> messages;  ///< Each with its operation.
  std::exception_ptr failure;
};

Faults& faults() {
  static auto* const instance = new Faults;  // Never destroyed: kernels may still write the note.
  return *instance;
}

std::atomic<void (*)() noexcept> inspector = nullptr;

bool has_note(Faults& all) {
  const std::lock_guard lock(all.mutex);
  return all.note != nullptr && __atomic_load_n(&all.note->message, __ATOMIC_SEQ_CST) != 0;
}

}  // namespace

FaultReporter fault_reporter(std::string_view operation, const std::string& message) {
  const std::pair entry{std::string(operation), message};
  Faults& all = faults();
  const std::lock_guard lock(all.mutex);
  if (all.note == nullptr) all.note = new (driver::allocate_pinned(sizeof(Fault))) Fault{};
  auto known = std::ranges::find(all.messages, entry);
  if (known == all.messages.end()) known = all.messages.insert(known, entry);
  return {all.note, known - all.messages.begin() + 1};
}

void report_failure(std::exception_ptr failure) noexcept {
  const std::lock_guard lock(faults().mutex);
  if (!faults().failure) faults().failure = std::move(failure);
}

void throw_any_fault() {
  Faults& all = faults();
  if (const std::lock_guard lock(all.mutex); all.failure) {
    std::rethrow_exception(std::exchange(all.failure, nullptr));
  }
  if (!has_note(all)) return;
  synchronize(cuda::current_stream());  // The rest of the note may still be on its way.
  const std::lock_guard lock(all.mutex);
  const Fault note = std::exchange(*all.note, {});
  if (note.message == 0) return;
  const auto& [operation, message] = all.messages[note.message - 1];
  fail("{}: {} (found on the GPU after the call returned, so the results since then are wrong)",
       operation, fmt::format(fmt::runtime(message), note.value, note.position, note.bound));
}

void set_inspector(void (*inspect)() noexcept) noexcept { inspector = inspect; }

void await_results(Stream stream) {
  review_pool();
  synchronize(stream);
  if (const auto inspect = inspector.load()) inspect();
  throw_any_fault();
}

}  // namespace cohort::detail::gpu
