#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/trace/trace.hpp"

namespace cohort::detail::trace {

/// The last few operations of the process, kept even while tracing is off. It takes no lock and
/// reads no clock, so threads that start operations at the same instant may lose or mix an entry.
class History {
 public:
  /// Returns an index for `finish`. `name` must last for ever; `number` is a collective's place in
  /// its group, or a message's tag.
  std::uint64_t begin(SpanKind kind, const char* name, int peer, std::int64_t number = 0,
                      int group = 0) noexcept {
    const std::uint64_t index = count_.load(relaxed);
    count_.store(index + 1, relaxed);
    Entry& entry = entries_[index % entries_.size()];
    entry.name.store(name, std::memory_order_release);  // Another thread may read its letters.
    entry.number.store(number, relaxed);
    entry.peer.store(peer, relaxed);
    entry.group.store(group, relaxed);
    entry.kind.store(kind, relaxed);
    entry.outcome.store(Event::Outcome::unfinished, relaxed);
    return index;
  }

  void finish(std::uint64_t index, Event::Outcome outcome) noexcept {
    if (count_.load(relaxed) - index > entries_.size()) return;
    entries_[index % entries_.size()].outcome.store(outcome, relaxed);
  }

  /// A line for each operation, each after a line break.
  std::string describe() const;

 private:
  static constexpr auto relaxed = std::memory_order_relaxed;

  struct Entry {
    std::atomic<const char*> name;
    std::atomic<std::int64_t> number;
    std::atomic<int> peer;
    std::atomic<int> group;
    std::atomic<SpanKind> kind;
    std::atomic<Event::Outcome> outcome;
  };

  std::array<Entry, 8> entries_{};
  std::atomic<std::uint64_t> count_ = 0;
};

// Two histories, so that a flood of remote calls does not push out the collectives.
inline constinit History group_history;
inline constinit History call_history;

/// A copy of `name` that lasts for ever. There is one for each distinct name.
const std::string& lasting(std::string_view name);

/// Says which rank of the job this process is.
void set_job_rank(int rank) noexcept;

/// Prints both histories, unless they are as they were when last printed.
void print_history() noexcept;

}  // namespace cohort::detail::trace
