#include <cohort/optim/schedule.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/error/report.hpp"
#include "optim/checks.hpp"

namespace cohort::optim {
namespace {

using detail::fail;
using detail::optim::require_non_negative;

void require_positive(std::string_view operation, std::string_view name, std::int64_t count) {
  if (count < 1) fail("{}: {} must be at least 1, not {}", operation, name, count);
}

/// How far `step` is through `steps`, from 0 to 1.
double progress(std::int64_t step, std::int64_t steps) {
  return static_cast<double>(std::min(step, steps)) / static_cast<double>(steps);
}

}  // namespace

Schedule step_lr(const StepLrOptions& options) {
  require_positive("step_lr", "step_size", options.step_size);
  require_non_negative("step_lr", "gamma", options.gamma);
  return [options](std::int64_t step) {
    const std::int64_t drops = step / options.step_size;
    return std::pow(options.gamma, drops);
  };
}

Schedule multi_step_lr(MultiStepLrOptions options) {
  require_non_negative("multi_step_lr", "gamma", options.gamma);
  for (const std::int64_t milestone : options.milestones) {
    if (milestone < 0) fail("multi_step_lr: milestone {} is negative", milestone);
  }
  return [options = std::move(options)](std::int64_t step) {
    const auto drops = std::count_if(options.milestones.begin(), options.milestones.end(),
                                     [step](std::int64_t milestone) { return milestone <= step; });
    return std::pow(options.gamma, drops);
  };
}

Schedule exponential_lr(double gamma) {
  require_non_negative("exponential_lr", "gamma", gamma);
  return [gamma](std::int64_t step) { return std::pow(gamma, step); };
}

Schedule linear_lr(const LinearLrOptions& options) {
  require_positive("linear_lr", "steps", options.steps);
  require_non_negative("linear_lr", "start_factor", options.start_factor);
  require_non_negative("linear_lr", "end_factor", options.end_factor);
  return [options](std::int64_t step) {
    return std::lerp(options.start_factor, options.end_factor, progress(step, options.steps));
  };
}

Schedule cosine_lr(const CosineLrOptions& options) {
  require_positive("cosine_lr", "steps", options.steps);
  require_non_negative("cosine_lr", "end_factor", options.end_factor);
  return [options](std::int64_t step) {
    const double height = (1 + std::cos(std::numbers::pi * progress(step, options.steps))) / 2;
    return std::lerp(options.end_factor, 1.0, height);
  };
}

Schedule sequential_lr(Schedule first, std::int64_t steps, Schedule second) {
  if (!first || !second) fail("sequential_lr: a schedule is an empty function");
  if (steps < 0) fail("sequential_lr: steps must be at least 0, not {}", steps);
  return [first = std::move(first), steps, second = std::move(second)](std::int64_t step) {
    return step < steps ? first(step) : second(step - steps);
  };
}

void LrScheduler::set_step_count(std::int64_t count) {
  set_factor_(factor_at(count));
  step_count_ = count;
}

double LrScheduler::factor_at(std::int64_t count) const {
  if (!schedule_) fail("LrScheduler: the schedule is an empty function");
  if (count < 0) fail("LrScheduler: the step count must be at least 0, not {}", count);
  const double factor = schedule_(count);
  if (!std::isfinite(factor) || factor < 0) {
    fail("LrScheduler: the schedule gave {} at step {}; a factor must be finite and at least 0",
         factor, count);
  }
  return factor;
}

}  // namespace cohort::optim
