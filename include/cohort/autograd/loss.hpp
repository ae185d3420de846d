#pragma once

#include <cstdint>

#include <cohort/tensor/tensor.hpp>

namespace cohort {

/// How a loss combines its terms. The mean of an empty batch is NaN, but its gradients are zeros.
enum class Reduction : std::uint8_t { mean, sum, none };

/// Options of the losses.
struct LossOptions {
  Reduction reduction = Reduction::mean;
};

/// Minus the log-softmax of `logits` [samples, classes] at each sample's label. `labels` [samples]
/// has any integer dtype, and a label that is no class throws `ArgumentError`: on a GPU, from a
/// later call.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const LossOptions& options = {});

/// The squared differences between two tensors of one shape.
Tensor mse_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options = {});

}  // namespace cohort
