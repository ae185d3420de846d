#pragma once

#include <cohort/nn/normalization.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::nn {

/// Blends the mean and biased variance of `count` values into a batch-norm layer's buffers, if it
/// has any.
void track_statistics(const Module& layer, const BatchNormOptions& options, const Tensor& mean,
                      const Tensor& variance, std::int64_t count);

}  // namespace cohort::detail::nn
