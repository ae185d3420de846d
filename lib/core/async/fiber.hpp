#pragma once

#include <memory>
#include <utility>
#include <vector>

// What the lower layers must know of fibers, which `rpc` makes. A fiber that waits may go on on
// another thread, so state that lasts across a wait is `fiber_local` and not `thread_local`.

namespace cohort::detail::inline core {

/// What a higher layer attaches to a flow of control. The context is carried into `Future::then`,
/// and into remote calls: see `calls::Tracker`.
class Context {
 public:
  virtual ~Context() = default;

  /// Throws if this context cannot take the value of a future that `is_untracked`.
  virtual void check_untracked_result() const {}

  /// Called when a handler makes a `Promise`. The promise holds what this returns until it is given
  /// a value or an error.
  virtual std::shared_ptr<void> note_promise() const { return nullptr; }
};

/// Null if there is none.
const std::shared_ptr<Context>& current_context() noexcept;

/// The current context or, on a thread that has no `ContextScope` at all, the one that it inherits.
/// Calls, reads and continuations are made in this one.
std::shared_ptr<Context> effective_context();

/// Sets the function that says what such a thread inherits.
void set_context_inheritance(std::shared_ptr<Context> (*inherit)()) noexcept;

/// Makes a context, or none, current on this thread or fiber. The newest scope that lives counts.
class [[nodiscard]] ContextScope {
 public:
  explicit ContextScope(std::shared_ptr<Context> context) noexcept;
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

  const std::shared_ptr<Context>& context() const noexcept { return context_; }

 private:
  std::shared_ptr<Context> context_;
  const ContextScope*& innermost_;
  mutable const ContextScope* outer_;
};

/// A stack that can be suspended while its thread does other work.
class Fiber {
 public:
  Fiber() = default;
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  /// Suspends it until the next poll. `moved` tells whether it has got further since the last.
  virtual void yield(bool moved) noexcept = 0;

  /// Suspends it until `wake`, which any thread may call, even just before.
  virtual void sleep() noexcept = 0;
  virtual void wake() noexcept = 0;

  Fiber* next_sleeper = nullptr;
  const ContextScope* scope = nullptr;
  int caller = -1;                    ///< The rank whose call it serves, if it runs a handler.
  bool has_untracked_result = false;  ///< Whether it has received a tensor without its history.
  std::vector<std::pair<const void*, std::shared_ptr<void>>> locals;

 protected:
  ~Fiber() = default;
};

/// Null on a thread's own stack.
Fiber* current_fiber() noexcept;
void set_current_fiber(Fiber* fiber) noexcept;

/// Throws `StateError` inside an RPC handler, where a collective has no place in any order.
void require_outside_handler(const char* collective);

/// The `T` of this fiber, or else of this thread. Each handler and continuation starts with a new
/// one, and the reference stays valid across waits.
template <class T>
T& fiber_local() {
  Fiber* const fiber = current_fiber();
  if (fiber == nullptr) {
    thread_local T value{};
    return value;
  }
  static char key = 0;
  for (const auto& [owner, value] : fiber->locals) {
    if (owner == &key) return *static_cast<T*>(value.get());
  }
  return *static_cast<T*>(fiber->locals.emplace_back(&key, std::make_shared<T>()).second.get());
}

}  // namespace cohort::detail::inline core
