#include <cohort/nn/linear.hpp>

#include <cmath>

#include <cohort/autograd/ops.hpp>

#include "core/array/dispatch.hpp"

namespace cohort::nn {

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options)
    : options_(options) {
  if (in_features < 0 || out_features < 0) {
    detail::fail("Linear: the sizes {} and {} cannot be negative", in_features, out_features);
  }
  detail::require_real(options.dtype, "Linear");
  const double bound = in_features > 0 ? 1 / std::sqrt(static_cast<double>(in_features)) : 0;
  const auto draw = [&](const Shape& shape) {
    return Tensor::uniform(shape, -bound, bound, options.dtype);
  };
  register_parameter("weight", draw({out_features, in_features}));
  if (options.bias) register_parameter("bias", draw({out_features}));
}

Tensor Linear::operator()(const Tensor& input) const { return linear(input, weight(), bias()); }

}  // namespace cohort::nn
