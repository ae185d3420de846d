#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include <cohort/nn/module.hpp>

namespace cohort::nn {

/// Options of `BatchNorm1d`.
struct BatchNormOptions {
  double eps = 1e-5;
  /// The newest batch's weight in the running statistics. Without a value, all weigh the same.
  std::optional<double> momentum = 0.1;
  bool affine = true;               ///< Learns "weight" and "bias".
  bool track_running_stats = true;  ///< Without them, evaluation too uses the batch's statistics.
  DType dtype = DType::float32;
};

/// Standardises each feature over this rank's batch in training, and by the buffers "running_mean"
/// and "running_var" in evaluation. "num_batches_tracked" counts the batches behind those.
class BatchNorm1d : public Module {
 public:
  explicit BatchNorm1d(std::int64_t features, const BatchNormOptions& options = {});

  /// Takes [samples, features] or [samples, features, length]. An empty batch leaves the buffers
  /// alone. A single value a feature has no variance, and throws `ArgumentError` in training.
  Tensor operator()(const Tensor& input) const;

 protected:
  /// The layer with another source of batch statistics: `standardize` maps the input to zero mean
  /// and unit variance, and keeps the running statistics.
  Tensor apply(const Tensor& input, const std::function<Tensor(const Tensor&)>& standardize) const;

 private:
  std::int64_t features_;
  BatchNormOptions options_;
};

/// Options of `LayerNorm`.
struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;  ///< Learns "weight" and, with `bias`, "bias".
  bool bias = true;
  DType dtype = DType::float32;
};

/// Standardises each sample over its last dimensions, which must have `normalized_shape`.
class LayerNorm : public Module {
 public:
  explicit LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options = {});

  /// Without this, `LayerNorm({9})` could also mean a copy of `LayerNorm(9)`.
  template <std::integral Int>
  explicit LayerNorm(const Int (&extent)[1], const LayerNormOptions& options = {})
      : LayerNorm(Shape(extent[0]), options) {}

  Tensor operator()(const Tensor& input) const;

 private:
  Shape shape_;
  LayerNormOptions options_;
};

}  // namespace cohort::nn
