#pragma once

#include <cmath>
#include <span>

#include "gpu/kernel.hpp"

namespace cohort::kernels {

/// The parts of a p-norm. As a reducer, it takes totals of terms to the norm.
struct PowerSum {
  double p;
  double carried = 0;  ///< The total of any terms that were summed elsewhere.

  COHORT_HOST_DEVICE double term(double x) const {
    if (p == 2) return x * x;
    return p == 1 || std::isinf(p) ? std::abs(x) : std::pow(std::abs(x), p);
  }

  COHORT_HOST_DEVICE static double start() { return 0; }
  COHORT_HOST_DEVICE static double load(double total, std::int64_t /*position*/) { return total; }
  COHORT_HOST_DEVICE double merge(double a, double b) const {
    if (!std::isinf(p)) return a + b;
    return a > b || std::isnan(a) ? a : b;
  }
  COHORT_HOST_DEVICE double finish(double total) const {
    total = merge(carried, total);
    if (p == 2) return std::sqrt(total);
    return p == 1 || std::isinf(p) ? total : std::pow(total, 1 / p);
  }
};

/// Queues the norm of all the arrays as one vector, into device memory.
void norm_on_gpu(Stream stream, const PowerSum& sum,
                 std::span<const detail::gpu::ContiguousOperands> floats,
                 std::span<const detail::gpu::ContiguousOperands> doubles, double* out);

/// What scales gradients of some norm down to `max_norm`. NaN passes through.
struct ClipFactor {
  double max_norm;

  COHORT_HOST_DEVICE void operator()(double& factor, double norm) const {
    const double ratio = max_norm / (norm + 1e-6);
    factor = ratio >= 1 ? 1 : ratio;
  }
};

}  // namespace cohort::kernels
