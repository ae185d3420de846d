#include "model_parallel/open_contexts.hpp"

#include <algorithm>
#include <atomic>
#include <cassert>
#include <list>
#include <mutex>

#include "core/error/report.hpp"
#include "model_parallel/context_state.hpp"
#include "model_parallel/contexts.hpp"

namespace cohort::detail::model_parallel {
namespace {

struct OpenList {
  std::mutex mutex;
  std::atomic<OpenContext*> newest = nullptr;  ///< Without the lock, only compared with null.
  std::list<std::weak_ptr<ContextState>> with_promises;
};

OpenList& open_list() {
  static auto* const instance = new OpenList;  // Never destroyed: a static agent may still serve.
  return *instance;
}

struct ThreadRole {
  bool makes_contexts = false;  ///< If so, its calls between its own contexts belong to none.
  bool runs_program = false;
};

thread_local ThreadRole thread_role;

/// The context that this thread inherits, or null. Contexts of threads take priority over those of
/// handlers, which other ranks may open and close at any time.
std::shared_ptr<ContextState> find_inherited(const OpenList& open, bool& is_ambiguous) {
  if (thread_role.makes_contexts) return nullptr;
  bool from_threads = thread_role.runs_program;
  for (const OpenContext* entry = open.newest; entry != nullptr; entry = entry->older) {
    from_threads |= entry->thread != nullptr;
  }
  const OpenContext* newest = nullptr;
  for (const OpenContext* entry = open.newest; entry != nullptr; entry = entry->older) {
    if ((entry->thread != nullptr) != from_threads) continue;
    if (newest == nullptr) newest = entry;
    is_ambiguous |=
        from_threads ? entry->thread != newest->thread : &entry->state != &newest->state;
  }
  return newest != nullptr ? newest->state.shared_from_this() : nullptr;
}

std::shared_ptr<Context> inherit_context() {
  OpenList& open = open_list();
  if (open.newest == nullptr || !GradModes::current().are_on()) return nullptr;
  std::unique_lock lock(open.mutex);
  bool is_ambiguous = false;
  if (const std::shared_ptr<ContextState> state = find_inherited(open, is_ambiguous)) {
    lock.unlock();
    return std::make_shared<ActiveContext>(is_ambiguous ? state->contexts().create_unowned()
                                                        : state);
  }
  std::vector waiting(open.with_promises.begin(), open.with_promises.end());
  for (const OpenContext* entry = open.newest; entry != nullptr; entry = entry->older) {
    if (entry->thread != nullptr) waiting.push_back(entry->state.weak_from_this());
  }
  if (waiting.empty()) return nullptr;
  auto origin = std::make_shared<UntrackedOrigin>();
  origin->contexts = std::move(waiting);
  return origin;
}

}  // namespace

OpenContext::OpenContext(ContextState& opened)
    : state(opened), thread(current_fiber() == nullptr ? &thread_role : nullptr) {
  if (thread != nullptr) thread_role.makes_contexts = true;
  OpenList& open = open_list();
  const std::lock_guard lock(open.mutex);
  older = open.newest;
  if (older != nullptr) older->newer = this;
  open.newest.store(this, std::memory_order_release);
}

OpenContext::~OpenContext() {
  OpenList& open = open_list();
  const std::lock_guard lock(open.mutex);
  assert((newer == nullptr) == (open.newest == this));
  if (older != nullptr) older->newer = newer;
  if (newer != nullptr) {
    newer->older = older;
  } else {
    open.newest.store(older, std::memory_order_release);
  }
}

std::shared_ptr<void> note_handlers_promise(ContextState& state) {
  OpenList& open = open_list();
  std::unique_lock lock(open.mutex);
  const auto entry = open.with_promises.insert(open.with_promises.end(), state.weak_from_this());
  lock.unlock();
  return {&open, [entry](OpenList* list) {
            const std::lock_guard erasing(list->mutex);
            list->with_promises.erase(entry);
          }};
}

std::shared_ptr<const UntrackedOrigin> UntrackedOrigin::current() {
  if (open_list().newest == nullptr) return nullptr;
  return std::dynamic_pointer_cast<const UntrackedOrigin>(effective_context());
}

bool UntrackedOrigin::concerns(const ContextState& state) const {
  return std::ranges::any_of(contexts,
                             [&](const auto& open) { return open.lock().get() == &state; });
}

void UntrackedOrigin::refuse(const std::string& tensor) {
  fail<StateError>(
      "backward: {} came from a call or read on a thread that is not in this AutogradContext, so "
      "it has lost its history. Give that thread a function from bind_context or, if the tensor "
      "is meant as a constant, detach() it or fetch it under NoGrad",
      tensor);
}

void enable_inheritance() {
  thread_role.runs_program = true;
  set_context_inheritance(inherit_context);
}

}  // namespace cohort::detail::model_parallel
