#pragma once

#include <cstdint>
#include <vector>

#include <cohort/optim/optimizer.hpp>

namespace cohort::optim {

class Sgd;

/// The names, defaults and meanings are those of `torch.optim.SGD`.
struct SgdOptions {
  using Optimizer = Sgd;

  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;

  /// Throws `ArgumentError` if a value is out of range.
  void validate() const;
};

/// Stochastic gradient descent.
class Sgd final : public BasicOptimizer<SgdOptions> {
 public:
  explicit Sgd(const std::vector<Tensor>& parameters, const SgdOptions& options = {})
      : BasicOptimizer("Sgd", parameters, options) {}

 private:
  StateLayout state_layout(const SgdOptions& options) const override;
  void update(const SgdOptions& options, const Update& update) override;
};

/// The caller's arrays, with the parameter's shape and dtype, zero before the first step.
struct SgdState {
  /// Needed only with momentum.
  View momentum_buffer{};
};

/// Applies step number `step`, counted from 1, to any array in one pass.
void sgd_update(const View& parameter, const GradientView& gradient, const SgdState& state,
                std::int64_t step, const SgdOptions& options);

}  // namespace cohort::optim
