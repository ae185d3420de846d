#pragma once

#include <cohort/nn/normalization.hpp>

namespace cohort {

/// Batch normalisation over the samples of all ranks, so that the result equals one process's.
///
/// It uses the ranks of the `DistributedDataParallel` that wraps its model, and is an ordinary
/// `nn::BatchNorm1d` without one, in evaluation mode and under `NoGrad`. Ranks may have any number
/// of samples, skip the layer, or have joined.
class SyncBatchNorm : public nn::BatchNorm1d {
 public:
  explicit SyncBatchNorm(std::int64_t features, const nn::BatchNormOptions& options = {});

  Tensor operator()(const Tensor& input) const;
};

}  // namespace cohort
