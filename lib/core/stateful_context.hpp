#pragma once

#include <functional>

#include "core/fiber.hpp"

namespace cohort::detail {

/// A context whose continuations need more of their maker's state than the context itself. They
/// would otherwise get that of whoever happens to finish the future.
class StatefulContext : public Context {
 public:
  /// `body`, made to run with the state that this thread or fiber has now.
  virtual std::function<void()> with_present_state(std::function<void()> body) const = 0;
};

}  // namespace cohort::detail
