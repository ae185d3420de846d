#include "core/async/progress.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include "core/async/contention_detector.hpp"
#include "core/async/progress_thread.hpp"
#include "core/os/doorbell.hpp"
#include "core/os/never_destroyed.hpp"

namespace cohort::detail::inline core {
namespace {

using namespace std::chrono_literals;
using Sources = std::vector<std::weak_ptr<Pollable>>;

/// The list is replaced, never changed, so that polling can run without the lock and re-enter.
struct Registry {
  std::mutex mutex;
  std::shared_ptr<const Sources> sources = std::make_shared<Sources>();
};

Registry& registry() { return never_destroyed<Registry>(); }

std::shared_ptr<const Sources> current_sources() {
  const std::lock_guard lock(registry().mutex);
  return registry().sources;
}

std::atomic<int> deep_sleepers = 0;
std::atomic<bool> oversubscribed = false;
std::atomic<std::uint64_t> polls = 0;

void yield_core(ContentionDetector::Time now) noexcept {
  thread_local ContentionDetector contention;
  if (contention.holds_at(now)) return std::this_thread::sleep_for(1us);
  std::this_thread::yield();
  contention.note_yield(now, std::chrono::steady_clock::now());
}

}  // namespace

void register_pollable(const std::shared_ptr<Pollable>& source) {
  const std::lock_guard lock(registry().mutex);
  auto sources = std::make_shared<Sources>(*registry().sources);
  std::erase_if(*sources, [](const auto& entry) { return entry.expired(); });
  sources->push_back(source);
  registry().sources = std::move(sources);
}

bool poll_all(PollMode poll_mode) {
  if (poll_mode == PollMode::thorough && run_deferred_continuation()) return true;
  if (Fiber* const fiber = current_fiber()) {
    fiber->yield(false);
    return false;
  }
  polls.store(poll_count() + 1, std::memory_order_relaxed);  // A lost increment does no harm.
  const auto sources = current_sources();
  bool moved = false;
  for (const auto& entry : *sources) {
    if (const auto source = entry.lock()) moved |= source->poll(poll_mode);
  }
  return moved;
}

bool any_wants_progress_thread() {
  return std::ranges::any_of(*current_sources(), [](const auto& entry) {
    const auto source = entry.lock();
    return source && source->wants_progress_thread();
  });
}

void sleep_deeply() noexcept {
  ++deep_sleepers;
  std::shared_ptr<Doorbell> bell;
  bool suffices = true;
  const auto sources = current_sources();
  for (const auto& entry : *sources) {
    const auto source = entry.lock();
    Doorbell* const own = source ? source->doorbell() : nullptr;
    if (own == nullptr) continue;
    suffices = bell == nullptr;
    bell = {source, own};
  }
  if (bell && suffices) bell->arm();
  suffices = bell && suffices && std::ranges::none_of(*sources, [](const auto& entry) {
               const auto source = entry.lock();
               return source && source->needs_polls();
             });
  if (suffices) bell->sleep(20ms);
  --deep_sleepers;
  if (!suffices) std::this_thread::sleep_for(longest_sleep);
}

void end_deep_sleep() noexcept {
  if (deep_sleepers == 0) return;
  const auto sources = current_sources();
  for (const auto& entry : *sources) {
    const auto source = entry.lock();
    if (Doorbell* const bell = source ? source->doorbell() : nullptr) bell->ring();
  }
}

std::uint64_t poll_count() noexcept { return polls.load(std::memory_order_relaxed); }

void set_oversubscribed() noexcept { oversubscribed = true; }

bool is_oversubscribed() noexcept { return oversubscribed.load(std::memory_order_relaxed); }

PollMode Backoff::pause() noexcept {
  const std::int64_t spins = is_oversubscribed() ? 0 : 512;
  const std::int64_t yields = idle_polls_++ - spins;
  if (yields < 0) return PollMode::quick;
  const auto now = std::chrono::steady_clock::now();
  if (yields == 0) yielding_since_ = now;
  const auto waited = now - yielding_since_;
  if (waited < 5ms) {
    yield_core(now);
    return yields % 8 == 7 ? PollMode::thorough : PollMode::quick;
  }
  if (!std::exchange(sleeping_, true)) pause_progress_thread(true);
  Clock::now();  // Or a wait without a deadline would look like a suspension.
  // Sleeping for a fraction of the time waited bounds the delay that sleep adds.
  if (sleep_ == Sleep::deep && waited / 64 > longest_sleep) {
    sleep_deeply();
  } else {
    std::this_thread::sleep_for(std::min<Clock::duration>(waited / 64, longest_sleep));
  }
  return PollMode::thorough;
}

void Backoff::stop_sleeping() noexcept {
  sleeping_ = false;
  pause_progress_thread(false);
}

}  // namespace cohort::detail::inline core

bool cohort::poll() { return detail::poll_all(detail::PollMode::thorough); }
