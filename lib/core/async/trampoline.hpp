#pragma once

#include <cohort/core/future.hpp>

// Runs continuations, and destroys futures' states, on a stack of bounded depth. Both may nest up
// to `deepest_nesting`. What would go deeper is queued, and done by the innermost level's loop.

namespace cohort::detail::inline core {

constexpr int deepest_nesting = 64;

/// Runs a continuation of `state`, or moves it to a queue that also keeps `state` alive.
void run_or_defer(std::function<void()>& continuation, const std::weak_ptr<FutureState>& state);

/// Drops a reference to something whose destructor may drop further futures.
void drop_or_defer(std::shared_ptr<void> object) noexcept;

}  // namespace cohort::detail::inline core
