#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/async/fiber.hpp"

// A thread that has no context may be working for one that has, so its calls and reads are made in
// the context that is open in the process. If it is unclear which that is, they are made in an
// unowned context: a pass that depends on their results then throws, and does not lose their
// gradients.
//
// A thread that has work of its own inherits no context: see `UntrackedOrigin`.

namespace cohort::detail::model_parallel {

class ContextState;

/// Lists a context as open while it lives: from the making of an `AutogradContext` to its end, or
/// from the arrival of a call to its answer.
struct OpenContext {
  /// `opened` must outlive it.
  explicit OpenContext(ContextState& opened);
  OpenContext(const OpenContext&) = delete;
  OpenContext& operator=(const OpenContext&) = delete;
  ~OpenContext();

  ContextState& state;
  const void* const thread;  ///< Identifies the thread that made the context. Null in a handler.
  OpenContext* older = nullptr;
  OpenContext* newer = nullptr;
};

/// Notes, while the result lives, that a handler in this context has made a promise. That is how a
/// handler waits for work that it has passed to another thread.
std::shared_ptr<void> note_handlers_promise(ContextState& state);

/// What a thread gets if it inherits no context, although some may be waiting for it. Tensors that
/// arrive there without their history are marked with this. A pass in one of those contexts refuses
/// them, and to any other pass they are ordinary leaves.
struct UntrackedOrigin final : Context {
  /// The `UntrackedOrigin` that this thread or continuation has inherited, or null.
  static std::shared_ptr<const UntrackedOrigin> current();

  bool concerns(const ContextState& state) const;

  /// Throws `StateError`, for a pass that reaches the tensor.
  [[noreturn]] static void refuse(const std::string& tensor);

  std::vector<std::weak_ptr<ContextState>> contexts;
};

/// Lets threads inherit open contexts. The calling thread runs the rank's own program, so it
/// inherits none of its handlers' contexts.
void enable_inheritance();

}  // namespace cohort::detail::model_parallel
