#pragma once

#include <cstdint>
#include <vector>

#include <cohort/optim/optimizer.hpp>

namespace cohort::optim {

class Adagrad;

/// The names, defaults and meanings are those of `torch.optim.Adagrad`.
struct AdagradOptions {
  using Optimizer = Adagrad;

  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;

  /// Throws `ArgumentError` if a value is out of range.
  void validate() const;
};

/// Adaptive gradients: each element's rate falls with the sum of its squared gradients.
class Adagrad final : public BasicOptimizer<AdagradOptions> {
 public:
  explicit Adagrad(const std::vector<Tensor>& parameters, const AdagradOptions& options = {})
      : BasicOptimizer("Adagrad", parameters, options) {}

 private:
  StateLayout state_layout(const AdagradOptions& options) const override;
  void update(const AdagradOptions& options, const Update& update) override;
};

/// The caller's array, with the parameter's shape and dtype, holding `initial_accumulator_value`
/// before the first step.
struct AdagradState {
  View sum{};
};

/// Applies step number `step`, counted from 1, to any array in one pass.
void adagrad_update(const View& parameter, const GradientView& gradient, const AdagradState& state,
                    std::int64_t step, const AdagradOptions& options);

}  // namespace cohort::optim
