#pragma once

#include <cstddef>
#include <memory>

namespace cohort::detail::inline core {

/// One fiber's copy of the state that another library keeps for each thread.
class ForeignState {
 public:
  virtual ~ForeignState() = default;

  /// Puts the thread's state aside, and gives it the fiber's.
  virtual void enter() noexcept = 0;

  /// The reverse. After a job has `finished`, the next starts from the library's defaults.
  virtual void leave(bool finished) noexcept = 0;

  /// Whether the running fiber has state that cannot be put aside. It then waits as a thread does.
  virtual bool holds_thread() const noexcept = 0;
};

/// What a library needs in order to run on fibers.
struct FiberNeeds {
  std::unique_ptr<ForeignState> (*make_state)() = nullptr;
  std::size_t stack_bytes = 0;
};

/// Set before `main`, if at all.
FiberNeeds& fiber_needs() noexcept;

}  // namespace cohort::detail::inline core
