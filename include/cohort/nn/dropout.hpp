#pragma once

#include <cohort/nn/module.hpp>

namespace cohort::nn {

/// In training, zeroes each element with probability `p` and scales the rest by 1 / (1 - p); in
/// evaluation, does nothing. It draws from `default_generator()`, so give each rank its own seed.
class Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5);

  Tensor operator()(const Tensor& input) const;

 private:
  double p_;
};

}  // namespace cohort::nn
