#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include <cohort/autograd/gradient.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::optim {

/// What a step is about to do to one parameter.
struct PlannedUpdate {
  std::size_t parameter;  ///< The guard's own number for it.
  const Gradient* gradient;
  double lr;
  std::uint64_t options;  ///< A hash of the algorithm and its other options.
  std::int64_t steps;     ///< The updates that its state stands for; 0 if it has none.
};

/// Sees every optimizer step on some parameters before anything is written, and throws to stop it.
/// Data parallelism compares the ranks' steps through this, so that optimizers need not know of
/// ranks.
class StepGuard {
 public:
  virtual ~StepGuard() = default;
  virtual void check_step(std::span<const PlannedUpdate> updates) = 0;

  /// Records that a parameter's gradient has been scaled. `how` is a hash of what decides the
  /// factor.
  virtual void note_scaling(std::size_t parameter, std::uint64_t how) = 0;
};

/// The hook of a parameter that has a guard.
class GuardedLeaf : public autograd::LeafHook {
 public:
  struct Guard {
    std::shared_ptr<StepGuard> guard;  ///< Null if steps need no check.
    std::size_t parameter = 0;
  };

  virtual Guard guard() const = 0;
};

}  // namespace cohort::detail::optim
