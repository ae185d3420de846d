#pragma once

#include <functional>

#include "core/async/fiber.hpp"

namespace cohort::detail::inline core {

/// A context whose continuations need more of their maker's state than the context itself. They
/// would otherwise run with the state of whichever thread or fiber finishes the future.
class StatefulContext : public Context {
 public:
  /// `body`, made to run with the state that this thread or fiber has now.
  virtual std::function<void()> with_present_state(std::function<void()> body) const = 0;

  /// Whether this thread's or fiber's operations record a history now.
  virtual bool records_history() const noexcept = 0;
};

inline bool is_recording_in_a_context() {
  const auto context = std::dynamic_pointer_cast<const StatefulContext>(effective_context());
  return context && context->records_history();
}

/// `body`, made to run in a context, or in none, with the present state.
inline std::function<void()> in_context(std::shared_ptr<Context> context,
                                        std::function<void()> body) {
  if (const auto* const stateful = dynamic_cast<const StatefulContext*>(context.get())) {
    body = stateful->with_present_state(std::move(body));
  }
  return [context = std::move(context), body = std::move(body)] {
    const ContextScope scope(context);
    body();
  };
}

}  // namespace cohort::detail::inline core
