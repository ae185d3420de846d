#pragma once

#include <cstdint>
#include <vector>

#include <cohort/optim/optimizer.hpp>

namespace cohort::optim {

class Adam;
class AdamW;

/// The defaults and meanings are those of `torch.optim.Adam`.
struct AdamOptions {
  using Optimizer = Adam;

  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  /// Adds this multiple of the parameter to the gradient.
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;

  /// Throws `ArgumentError` if a value is out of range.
  void validate() const;
};

/// The defaults and meanings are those of `torch.optim.AdamW`.
struct AdamWOptions {
  using Optimizer = AdamW;

  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  /// Shrinks the parameter by `lr * weight_decay` a step, apart from the moments.
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;

  /// Throws `ArgumentError` if a value is out of range.
  void validate() const;
};

/// Adaptive moment estimation.
class Adam final : public BasicOptimizer<AdamOptions> {
 public:
  explicit Adam(const std::vector<Tensor>& parameters, const AdamOptions& options = {})
      : BasicOptimizer("Adam", parameters, options) {}

 private:
  StateLayout state_layout(const AdamOptions& options) const override;
  void update(const AdamOptions& options, const Update& update) override;
};

/// Adam with decoupled weight decay.
class AdamW final : public BasicOptimizer<AdamWOptions> {
 public:
  explicit AdamW(const std::vector<Tensor>& parameters, const AdamWOptions& options = {})
      : BasicOptimizer("AdamW", parameters, options) {}

 private:
  StateLayout state_layout(const AdamWOptions& options) const override;
  void update(const AdamWOptions& options, const Update& update) override;
};

/// The caller's arrays, with the parameter's shape and dtype, zero before the first step.
struct AdamState {
  View exp_avg{};
  View exp_avg_sq{};
  /// Needed only with `amsgrad`.
  View max_exp_avg_sq{};
};

/// Each applies step number `step`, counted from 1, to any array in one pass.
void adam_update(const View& parameter, const GradientView& gradient, const AdamState& state,
                 std::int64_t step, const AdamOptions& options);
void adamw_update(const View& parameter, const GradientView& gradient, const AdamState& state,
                  std::int64_t step, const AdamWOptions& options);

}  // namespace cohort::optim
