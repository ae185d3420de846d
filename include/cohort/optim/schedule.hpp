#pragma once

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

namespace cohort::optim {

/// Gives the factor on the learning rate once `step` steps have been taken. It has no state, so a
/// step count is all that resuming needs. Any function will do, as in PyTorch's `LambdaLR`.
using Schedule = std::function<double(std::int64_t step)>;

struct StepLrOptions {
  std::int64_t step_size = 0;  ///< Required.
  double gamma = 0.1;
};

/// Multiplies by `gamma` every `step_size` steps.
Schedule step_lr(const StepLrOptions& options);

struct MultiStepLrOptions {
  std::vector<std::int64_t> milestones{};
  double gamma = 0.1;
};

/// Multiplies by `gamma` at each milestone.
Schedule multi_step_lr(MultiStepLrOptions options);

/// Multiplies by `gamma` at every step.
Schedule exponential_lr(double gamma);

struct LinearLrOptions {
  std::int64_t steps = 5;
  double start_factor = 1.0 / 3;
  double end_factor = 1;
};

/// Goes from `start_factor` to `end_factor` in a straight line over `steps`, and stays there.
Schedule linear_lr(const LinearLrOptions& options = {});

struct CosineLrOptions {
  std::int64_t steps = 0;  ///< Required.
  double end_factor = 0;
};

/// Falls from 1 to `end_factor` along half a cosine wave over `steps`, and stays there.
Schedule cosine_lr(const CosineLrOptions& options);

/// Follows `first` for `steps` steps and then `second`, from its own beginning: a warm-up and
/// then a decay, say.
Schedule sequential_lr(Schedule first, std::int64_t steps, Schedule second);

/// Sets an optimizer's `lr_factor` from a schedule. The optimizer must not move or be destroyed
/// while the scheduler is in use.
class LrScheduler {
 public:
  /// Applies the factor for `step_count` at once. Pass a saved count to resume.
  template <class AnyOptimizer>
  LrScheduler(AnyOptimizer& optimizer, Schedule schedule, std::int64_t step_count = 0)
      : set_factor_([&optimizer](double factor) { optimizer.set_lr_factor(factor); }),
        schedule_(std::move(schedule)) {
    set_step_count(step_count);
  }

  /// Moves on by one. Call it after the optimizer's step, or after each epoch.
  void step() { set_step_count(step_count_ + 1); }

  std::int64_t step_count() const noexcept { return step_count_; }
  void set_step_count(std::int64_t count);

  /// The factor that a step count gives. Throws `ArgumentError` if that is no valid one.
  double factor_at(std::int64_t count) const;

 private:
  std::function<void(double)> set_factor_;
  Schedule schedule_;
  std::int64_t step_count_ = 0;
};

}  // namespace cohort::optim
