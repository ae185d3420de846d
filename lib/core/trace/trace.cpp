#include "core/trace/trace.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <exception>
#include <memory>
#include <new>
#include <optional>

#include <cohort/core/trace.hpp>

#include "core/async/progress.hpp"
#include "core/os/never_destroyed.hpp"

namespace cohort::detail::trace {

struct OpenEvent {
  Event event;
  OpenEvent* older = nullptr;
  OpenEvent* newer = nullptr;
  std::optional<std::uint64_t> profiler_range;
  int exceptions = std::uncaught_exceptions();
};

namespace {

struct Recorder {
  std::mutex mutex;
  std::optional<std::size_t> capacity;
  std::vector<Event> ring;
  std::uint64_t ended = 0;
  OpenEvent* newest_open = nullptr;
};

Recorder& recorder() { return never_destroyed<Recorder>(); }

std::atomic<const Profiler*> attached_profiler = nullptr;

// A fiber runs one job at a time, so its slices nest as a thread's do, wherever it is resumed.
void place_here(Event& event) noexcept {
  if (const Fiber* const fiber = current_fiber()) {
    event.track = Event::Track::fiber;
    event.track_id = reinterpret_cast<std::uintptr_t>(fiber);
    return;
  }
  thread_local const auto thread = static_cast<pid_t>(syscall(SYS_gettid));
  thread_local const bool is_main = thread == getpid();
  event.track = is_main ? Event::Track::main_thread : Event::Track::thread;
  event.track_id = thread;
}

}  // namespace

std::int64_t now() noexcept {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void start_recording(std::size_t capacity) {
  Recorder& all = recorder();
  const std::lock_guard lock(all.mutex);
  if (all.capacity) return;
  all.ring.reserve(capacity);
  all.capacity = capacity;
  if (capacity > 0) has_listener = true;
}

void attach_profiler(const Profiler& profiler) noexcept {
  attached_profiler = &profiler;
  has_listener = true;
}

Snapshot take_snapshot() {
  Recorder& all = recorder();
  const std::lock_guard lock(all.mutex);
  std::vector<Event> open;
  const std::int64_t end = now();
  for (const OpenEvent* entry = all.newest_open; entry != nullptr; entry = entry->older) {
    open.emplace_back(entry->event).end = end;
  }
  Snapshot snapshot{std::move(open), all.ended - all.ring.size()};
  snapshot.events.insert(snapshot.events.end(), all.ring.begin(), all.ring.end());
  return snapshot;
}

OpenEvent* Span::open(SpanKind kind, std::string_view name, SpanNesting place) noexcept {
  auto* const entry = new (std::nothrow) OpenEvent;
  if (entry == nullptr) return nullptr;
  Event& event = entry->event;
  event.kind = kind;
  name.copy(event.name.data(), event.name.size() - 1);
  if (place == SpanNesting::here) place_here(event);
  if (const Profiler* const profiler = attached_profiler) {
    entry->profiler_range = profiler->start_range(event.name.data());
  }
  event.begin = now();
  Recorder& all = recorder();
  const std::lock_guard lock(all.mutex);
  entry->older = std::exchange(all.newest_open, entry);
  if (entry->older != nullptr) entry->older->newer = entry;
  return entry;
}

std::pair<std::unique_lock<std::mutex>, Details*> Span::edit(OpenEvent& event) noexcept {
  return {std::unique_lock(recorder().mutex), &event.event.details};
}

void Span::close(OpenEvent* event, Event::Outcome outcome) noexcept {
  const std::int64_t end = now();
  const std::unique_ptr<OpenEvent> entry(event);
  if (entry->profiler_range) attached_profiler.load()->end_range(*entry->profiler_range);
  const bool unwinding =
      entry->event.track != Event::Track::apart && std::uncaught_exceptions() > entry->exceptions;
  Recorder& all = recorder();
  const std::lock_guard lock(all.mutex);
  (entry->newer != nullptr ? entry->newer->older : all.newest_open) = entry->older;
  if (entry->older != nullptr) entry->older->newer = entry->newer;
  const std::size_t capacity = all.capacity.value_or(0);
  if (capacity == 0) return;
  entry->event.end = end;
  entry->event.outcome = unwinding ? Event::Outcome::failed : outcome;
  if (all.ring.size() < capacity) {
    all.ring.push_back(entry->event);
  } else {
    all.ring[all.ended % capacity] = entry->event;
  }
  ++all.ended;
}

}  // namespace cohort::detail::trace

namespace cohort {

using namespace detail::trace;

TraceRange::TraceRange(std::string_view name) noexcept
    : event_(Span(SpanKind::range, name).release()) {}

TraceRange::~TraceRange() {
  if (event_ != nullptr) Span::close(event_, Event::Outcome::done);
}

}  // namespace cohort
