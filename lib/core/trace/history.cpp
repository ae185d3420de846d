#include "core/trace/history.hpp"

#include <algorithm>
#include <set>

#include "core/error/report.hpp"
#include "core/os/hash.hpp"

namespace cohort::detail::trace {
namespace {

std::atomic<int> job_rank = 0;

std::string in_words(SpanKind kind, const char* name, int peer, std::int64_t number, int group) {
  if (kind == SpanKind::call) return fmt::format("call \"{}\" to rank {}", name, peer);
  if (kind == SpanKind::handler) return fmt::format("handler \"{}\" for rank {}", name, peer);
  if (kind == SpanKind::collective) {
    return fmt::format("{}, collective {} of group {:04x}", name, number, group);
  }
  return fmt::format("{} with {} of group {:04x}, tag {}", name,
                     peer < 0 ? "any rank" : fmt::format("rank {}", peer), group, number);
}

}  // namespace

std::string History::describe() const {
  constexpr std::array outcomes{"unfinished", "done", "failed"};
  const std::uint64_t count = count_;
  std::string text;
  for (auto i = count - std::min<std::uint64_t>(count, entries_.size()); i < count; ++i) {
    const Entry& entry = entries_[i % entries_.size()];
    const char* const name = entry.name;
    if (name == nullptr) continue;
    text +=
        fmt::format("\n  {}: {}", in_words(entry.kind, name, entry.peer, entry.number, entry.group),
                    outcomes[static_cast<int>(entry.outcome.load())]);
  }
  return text;
}

const std::string& lasting(std::string_view name) {
  static std::mutex mutex;
  static auto* const names = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  return *names->emplace(name).first;
}

void set_job_rank(int rank) noexcept { job_rank = rank; }

void print_history() noexcept try {
  static std::atomic<std::uint64_t> printed = 0;
  const std::string lines = group_history.describe() + call_history.describe();
  const std::uint64_t hash = hash_of(lines);
  if (printed.exchange(hash) == hash) return;
  report(fmt::format("the last operations of rank {} of the job, oldest first:{}", job_rank.load(),
                     lines));
} catch (const std::bad_alloc&) {
  warn("there is no memory to list the last operations");
}

}  // namespace cohort::detail::trace
