#include "core/async/fiber.hpp"

#include <atomic>

#include "core/async/foreign_state.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::inline core {
namespace {

thread_local Fiber* running_fiber = nullptr;
thread_local const ContextScope* thread_scope = nullptr;
constinit const std::shared_ptr<Context> no_context;
constinit std::atomic<std::shared_ptr<Context> (*)()> context_inheritance = nullptr;

const ContextScope*& innermost_scope() noexcept {
  Fiber* const fiber = current_fiber();
  return fiber != nullptr ? fiber->scope : thread_scope;
}

}  // namespace

// Not inlined: a caller could otherwise keep the variable's address across a change of thread.
[[gnu::noinline]] Fiber* current_fiber() noexcept { return running_fiber; }

void set_current_fiber(Fiber* fiber) noexcept { running_fiber = fiber; }

FiberNeeds& fiber_needs() noexcept {
  static FiberNeeds needs;
  return needs;
}

const std::shared_ptr<Context>& current_context() noexcept {
  const ContextScope* const scope = innermost_scope();
  return scope != nullptr ? scope->context() : no_context;
}

std::shared_ptr<Context> effective_context() {
  if (const ContextScope* const scope = innermost_scope()) return scope->context();
  const auto inherit = context_inheritance.load(std::memory_order_acquire);
  return inherit != nullptr && current_fiber() == nullptr ? inherit() : nullptr;
}

void set_context_inheritance(std::shared_ptr<Context> (*inherit)()) noexcept {
  context_inheritance = inherit;
}

ContextScope::ContextScope(std::shared_ptr<Context> context) noexcept
    : context_(std::move(context)),
      innermost_(innermost_scope()),
      outer_(std::exchange(innermost_, this)) {}

ContextScope::~ContextScope() {
  const ContextScope** link = &innermost_;
  while (*link != this) link = &(*link)->outer_;
  *link = outer_;
}

void require_outside_handler(const char* collective) {
  const Fiber* const fiber = current_fiber();
  if (fiber == nullptr || fiber->caller < 0) return;
  fail<StateError>(
      "{}: an RPC handler may not start a collective, because ranks run their handlers in no "
      "common order. Have the handler pass the work to the main program",
      collective);
}

}  // namespace cohort::detail::inline core
