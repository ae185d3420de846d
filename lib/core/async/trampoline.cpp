#include "core/async/trampoline.hpp"

#include <algorithm>
#include <cassert>
#include <list>

#include "core/async/progress.hpp"

namespace cohort::detail {
inline namespace core {
namespace {

/// One level of nesting on this thread or fiber, with the items that it has yet to deal with.
template <class Item>
class NestingLevel {
 public:
  static NestingLevel* innermost() {
    Fiber* const fiber = current_fiber();
    if (fiber == nullptr) return on_thread;
    const auto entry = entry_in(*fiber);
    return entry != fiber->locals.end() ? static_cast<NestingLevel*>(entry->second.get()) : nullptr;
  }

  /// The innermost level if no other may be opened, or else null.
  static NestingLevel* at_limit() {
    NestingLevel* const level = innermost();
    return level != nullptr && level->depth_ >= deepest_nesting ? level : nullptr;
  }

  NestingLevel() { set_innermost(this); }
  NestingLevel(const NestingLevel&) = delete;
  NestingLevel& operator=(const NestingLevel&) = delete;
  ~NestingLevel() { set_innermost(outer_); }

  std::list<Item> deferred;
  std::vector<Item> chained;  ///< What follows the running continuation, the next one last.

 private:
  static decltype(Fiber::locals)::iterator entry_in(Fiber& fiber) {
    return std::ranges::find_if(fiber.locals,
                                [](const auto& entry) { return entry.first == &key; });
  }

  // `fiber_local` would allocate in every job. This entry owns nothing and goes with the outermost
  // level, so the fiber keeps the list's memory for its next job.
  static void set_innermost(NestingLevel* level) {
    Fiber* const fiber = current_fiber();
    if (fiber == nullptr) {
      on_thread = level;
      return;
    }
    if (const auto entry = entry_in(*fiber); entry != fiber->locals.end())
      fiber->locals.erase(entry);
    if (level == nullptr) return;
    fiber->locals.emplace_back(&key, std::shared_ptr<void>(std::shared_ptr<void>(), level));
  }

  static inline char key = 0;
  static inline thread_local NestingLevel* on_thread = nullptr;

  NestingLevel* outer_ = innermost();
  int depth_ = outer_ != nullptr ? outer_->depth_ + 1 : 1;
};

struct QueuedContinuation {
  std::shared_ptr<FutureState> state;
  std::function<void()> function;
};

using ContinuationLevel = NestingLevel<QueuedContinuation>;
using DestructionLevel = NestingLevel<std::shared_ptr<void>>;

/// In the whole process, so that a wait on a fiber need not look for its level.
constinit std::atomic<std::size_t> deferred_continuations = 0;

/// Runs a continuation, and then those of the futures that it finishes by `finish_link`.
void run_chain(ContinuationLevel& level, const std::function<void()>& continuation) {
  const ContextScope none(nullptr);  // They have nothing to do with whoever finished the future.
  const std::size_t earlier = level.chained.size();
  continuation();
  while (level.chained.size() > earlier) {
    const QueuedContinuation next = std::move(level.chained.back());
    level.chained.pop_back();
    next.function();
  }
}

void run_nested(const std::function<void()>& continuation) {
  ContinuationLevel level;
  run_chain(level, continuation);
  while (!level.deferred.empty()) run_deferred_continuation();
}

}  // namespace

void run_or_defer(std::function<void()>& continuation, const std::weak_ptr<FutureState>& state) {
  ContinuationLevel* const level = ContinuationLevel::at_limit();
  std::shared_ptr<FutureState> owner = level != nullptr ? state.lock() : nullptr;
  // Only `then` provides an owner. The library's own continuations form no chains without it.
  if (!owner) return run_nested(continuation);
  level->deferred.push_back({std::move(owner), std::move(continuation)});
  ++deferred_continuations;
}

bool run_deferred_continuation() {
  if (deferred_continuations.load(std::memory_order_relaxed) == 0) return false;
  ContinuationLevel* const level = ContinuationLevel::innermost();
  if (level == nullptr || level->deferred.empty()) return false;
  const QueuedContinuation next = std::move(level->deferred.front());
  level->deferred.pop_front();
  --deferred_continuations;
  run_chain(*level, next.function);
  return true;
}

void drop_or_defer(std::shared_ptr<void> object) noexcept {
  if (DestructionLevel* const level = DestructionLevel::at_limit()) {
    return level->deferred.push_back(std::move(object));
  }
  DestructionLevel level;
  object.reset();
  for (; !level.deferred.empty(); level.deferred.pop_front()) level.deferred.front().reset();
}

}  // namespace core

void run_continuations(const Continuations& continuations) {
  for (const auto& continuation : continuations) run_nested(continuation);
}

void finish_link(const std::shared_ptr<FutureState>& link, std::exception_ptr error) {
  Continuations continuations = link->publish(std::move(error));
  if (continuations.empty()) return;
  ContinuationLevel* const level = ContinuationLevel::innermost();
  assert(level != nullptr);
  for (; !continuations.empty(); continuations.pop_back()) {
    level->chained.push_back({link, std::move(continuations.back())});
  }
}

}  // namespace cohort::detail
