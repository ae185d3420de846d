#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

/// Records what this process does, for a timeline or a GPU profiler. Thread-safe. While neither
/// listens, a span costs a load and two branches.
namespace cohort::detail::trace {

enum class SpanKind : std::uint8_t {
  range,
  collective,
  message,
  call,
  handler,
  training,
  checkpoint
};

/// Whether a span is part of what its thread or fiber does, or goes on beside that.
enum class SpanNesting : std::uint8_t { here, apart };

/// What is known of an event. A negative number is not known, except that a tag may be negative.
struct Details {
  std::int64_t bytes = -1;
  std::int64_t sequence = -1;  ///< Of a collective in its group.
  std::uint64_t flow = 0;      ///< The same in a call and its handler.
  std::int32_t peer = -1;
  std::int32_t tag = -1;
  std::int32_t bucket = -1;
  std::int32_t group = -1;
};

/// Plain bytes, so that ranks can send it.
struct Event {
  enum class Track : std::uint8_t { main_thread, thread, fiber, apart };
  enum class Outcome : std::uint8_t { unfinished, done, failed };

  std::int64_t begin = 0;
  std::int64_t end = 0;
  Details details;
  std::uint64_t track_id = 0;  ///< Tells threads, or fibers, apart.
  Track track = Track::apart;
  SpanKind kind = SpanKind::range;
  Outcome outcome = Outcome::unfinished;
  std::array<char, 61> name{};
};

static_assert(sizeof(Event) == 128, "docs/tracing.md gives this size");

/// In nanoseconds, by the clock that events use.
std::int64_t now() noexcept;

inline constinit std::atomic<bool> has_listener = false;

inline bool is_on() noexcept { return has_listener.load(std::memory_order_relaxed); }

/// From now on, keeps the `capacity` events that ended last. The first call counts.
void start_recording(std::size_t capacity);

/// A tool that shows named ranges. They may overlap, and may end on another thread.
struct Profiler {
  std::uint64_t (*start_range)(const char* name) noexcept;
  void (*end_range)(std::uint64_t range) noexcept;
};

/// From now on, shows spans to `profiler`, which must last for ever.
void attach_profiler(const Profiler& profiler) noexcept;

struct Snapshot {
  std::vector<Event> events;  ///< Those that are still open end now.
  std::uint64_t dropped = 0;
};
Snapshot take_snapshot();

struct OpenEvent;

/// An event, from construction until `end` or destruction. It has failed if an exception ends it.
class Span {
 public:
  Span() = default;
  Span(SpanKind kind, std::string_view name, SpanNesting place = SpanNesting::here) noexcept
      : event_(is_on() ? open(kind, name, place) : nullptr) {}
  Span(Span&& other) noexcept : event_(other.release()) {}
  Span& operator=(Span other) noexcept {
    std::swap(event_, other.event_);
    return *this;
  }
  ~Span() { end(); }

  explicit operator bool() const noexcept { return event_ != nullptr; }

  /// Calls `fill(Details&)`, unless tracing is off.
  template <class Fill>
  void describe(Fill fill) const noexcept {
    if (event_ != nullptr) [[unlikely]] {
      const auto [lock, details] = edit(*event_);
      fill(*details);
    }
  }

  void end(Event::Outcome outcome = Event::Outcome::done) noexcept {
    if (event_ != nullptr) [[unlikely]]
      close(release(), outcome);
  }

  OpenEvent* release() noexcept { return std::exchange(event_, nullptr); }
  static void close(OpenEvent* event, Event::Outcome outcome) noexcept;

 private:
  static OpenEvent* open(SpanKind kind, std::string_view name, SpanNesting place) noexcept;
  static std::pair<std::unique_lock<std::mutex>, Details*> edit(OpenEvent& event) noexcept;

  OpenEvent* event_ = nullptr;
};

/// Lets the task that this thread polls meanwhile add to the span of its operation.
class Running {
 public:
  explicit Running(const Span& span) noexcept { current = &span; }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() { current = nullptr; }

  template <class Fill>
  static void describe(Fill fill) noexcept {
    if (is_on() && current != nullptr) [[unlikely]]
      current->describe(fill);
  }

 private:
  static inline constinit thread_local const Span* current = nullptr;
};

/// For a task: counts an array towards its operation. Ask `is_on` first if the size takes work.
inline void count_bytes(std::size_t bytes) noexcept {
  Running::describe([&](Details& details) {
    details.bytes = (details.bytes < 0 ? 0 : details.bytes) + static_cast<std::int64_t>(bytes);
  });
}

/// For a task: says that its operation reduces this bucket of gradients.
inline void mark_bucket(std::size_t index, std::size_t bytes) noexcept {
  Running::describe([&](Details& details) {
    details.bucket = static_cast<std::int32_t>(index);
    details.bytes = static_cast<std::int64_t>(bytes);
  });
}

}  // namespace cohort::detail::trace
