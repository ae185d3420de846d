#pragma once

#include <cstdint>

#include <cohort/nn/module.hpp>

namespace cohort::nn {

/// Options of `Linear`.
struct LinearOptions {
  bool bias = true;
  DType dtype = DType::float32;
};

/// An affine map of the last dimension. Its parameters start uniform within 1 / sqrt(in_features).
class Linear : public Module {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});

  /// From [..., in_features] to [..., out_features].
  Tensor operator()(const Tensor& input) const;

  /// [out_features, in_features].
  Tensor weight() const { return parameter("weight"); }

  /// [out_features], or undefined if the layer has none.
  Tensor bias() const { return options_.bias ? parameter("bias") : Tensor(); }

 private:
  LinearOptions options_;
};

}  // namespace cohort::nn
