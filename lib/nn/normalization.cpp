#include <cohort/nn/normalization.hpp>

#include <algorithm>
#include <cmath>

#include <cohort/autograd/ops.hpp>

#include "autograd/unary.hpp"
#include "core/error/report.hpp"
#include "nn/layer_kernels.hpp"
#include "nn/running_statistics.hpp"
#include "tensor/reduce.hpp"

namespace cohort::detail::nn {
namespace {

using kernels::DimSet;
using kernels::mean_over;

struct Standardized {
  Tensor values;  ///< With history, through the statistics too.
  Tensor mean;
  Tensor variance;  ///< Biased.
};

Standardized standardize(std::string_view name, const Tensor& x, DimSet dims, double eps) {
  // Two passes: the mean of squares less the squared mean would cancel.
  const Tensor mean = mean_over(x, dims);
  const Tensor y = kernels::mapped(kernels::Subtract{}, x, mean);
  const Tensor variance = mean_over(y * y, dims);
  const Tensor scale = 1 / sqrt(variance + eps);
  kernels::map_into(y, kernels::Multiply{}, y, scale);

  auto backward = [y = autograd::Saved(y), scale, dims](autograd::Backward& pass) {
    const Tensor mean_gradient = mean_over(pass.gradient(), dims);
    const Tensor mean_product = mean_over(pass.gradient() * y.get(), dims);
    Tensor gradient = autograd::map_gradient(pass, kernels::NormalizationGradient{}, y.get(),
                                             mean_gradient, mean_product);
    kernels::map_into(gradient, kernels::Multiply{}, gradient, scale);
    pass.give(0, std::move(gradient));
  };
  return {autograd::record_builtin(name, y, {x}, std::move(backward)), mean, variance};
}

void check_options(std::string_view layer, double eps, DType dtype) {
  if (eps < 0 || !std::isfinite(eps))
    fail("{}: eps is {}, but must be finite and not negative", layer, eps);
  detail::require_real(dtype, layer);
}

}  // namespace

void track_statistics(const Module& layer, const BatchNormOptions& options, const Tensor& mean,
                      const Tensor& variance, std::int64_t count) {
  if (!options.track_running_stats || count < 2) return;
  const Tensor tracked = layer.buffer("num_batches_tracked");
  // The count stays where it is: reading it would make the host wait for a GPU.
  const Tensor batches = kernels::converted(tracked, DType::int64);
  gpu::map_anywhere<std::int64_t>(kernels::Affine{1, 1}, batches.mutable_view());
  if (!batches.is(tracked)) tracked.copy_from(batches);
  const kernels::RunningAverage track{!options.momentum, options.momentum.value_or(0)};
  const auto blend = [&](const Tensor& running, const Tensor& value) {
    const Tensor newest =
        cast(reshape(value, running.shape()), running.dtype()).to(running.device());
    detail::dispatch_real(running.dtype(), "BatchNorm1d", [&]<class T>(T) {
      gpu::map_anywhere<T, const T, const std::int64_t>(
          track, running.mutable_view(), newest.view(), batches.to(running.device()).view());
    });
  };
  blend(layer.buffer("running_mean"), mean);
  blend(layer.buffer("running_var"),
        variance * (static_cast<double>(count) / static_cast<double>(count - 1)));
}

}  // namespace cohort::detail::nn

namespace cohort::nn {

using namespace detail::nn;
using detail::fail;

BatchNorm1d::BatchNorm1d(std::int64_t features, const BatchNormOptions& options)
    : features_(features), options_(options) {
  if (features < 1) fail("BatchNorm1d: needs at least one feature, not {}", features);
  check_options("BatchNorm1d", options.eps, options.dtype);
  if (const double momentum = options.momentum.value_or(0); !(momentum >= 0 && momentum <= 1)) {
    fail("BatchNorm1d: the momentum {} must be from 0 to 1", momentum);
  }
  if (options.affine) {
    register_parameter("weight", Tensor::ones({features}, options.dtype));
    register_parameter("bias", Tensor::zeros({features}, options.dtype));
  }
  if (options.track_running_stats) {
    register_buffer("running_mean", Tensor::zeros({features}, options.dtype));
    register_buffer("running_var", Tensor::ones({features}, options.dtype));
    register_buffer("num_batches_tracked", Tensor::zeros({}, DType::int64));
  }
}

Tensor BatchNorm1d::operator()(const Tensor& input) const {
  return apply(input, [this](const Tensor& x) {
    const std::int64_t count = x.numel() / features_;
    if (count == 1) {
      fail(
          "BatchNorm1d: input {} has one value a feature, and so no variance; give each rank at "
          "least two samples, or call eval()",
          to_string(x.shape()));
    }
    const DimSet dims = kernels::only(0) | kernels::only(x.ndim() == 2 ? 0 : 2);
    const Standardized batch = standardize("BatchNorm1d", x, dims, options_.eps);
    track_statistics(*this, options_, batch.mean, batch.variance, count);
    return batch.values;
  });
}

Tensor BatchNorm1d::apply(const Tensor& input,
                          const std::function<Tensor(const Tensor&)>& standardize) const {
  if (input.ndim() < 2 || input.ndim() > 3 || input.size(1) != features_) {
    fail("BatchNorm1d: the input is {0}, but must be [samples, {1}] or [samples, {1}, length]",
         to_string(input.shape()), features_);
  }
  detail::require_real(input.dtype(), "BatchNorm1d");
  if (options_.affine) kernels::require_same_real("BatchNorm1d", input, parameter("weight"));
  if (options_.track_running_stats) {
    kernels::require_same_real("BatchNorm1d", input, buffer("running_mean"));
  }
  const auto by_feature = [&](const Tensor& values) {
    return input.ndim() == 2 ? values : reshape(values, {features_, 1});
  };

  Tensor y;
  if (is_training() || !options_.track_running_stats) {
    y = standardize(input);
  } else {
    y = (input - by_feature(buffer("running_mean"))) /
        by_feature(sqrt(buffer("running_var") + options_.eps));
  }
  if (!options_.affine) return y;
  return y * by_feature(parameter("weight")) + by_feature(parameter("bias"));
}

LayerNorm::LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options)
    : shape_(normalized_shape), options_(options) {
  if (shape_.empty() || *std::min_element(shape_.begin(), shape_.end()) < 1) {
    fail("LayerNorm: the shape {} must have one or more extents, all positive", to_string(shape_));
  }
  check_options("LayerNorm", options.eps, options.dtype);
  if (!options.elementwise_affine) return;
  register_parameter("weight", Tensor::ones(shape_, options.dtype));
  if (options.bias) register_parameter("bias", Tensor::zeros(shape_, options.dtype));
}

Tensor LayerNorm::operator()(const Tensor& input) const {
  const int first = input.ndim() - shape_.size();
  if (first < 0 || kernels::subrange(input.shape(), first, input.ndim()) != shape_) {
    fail("LayerNorm: the input's shape {} must end in {}", to_string(input.shape()),
         to_string(shape_));
  }
  detail::require_real(input.dtype(), "LayerNorm");
  DimSet dims;
  for (int dim = first; dim < input.ndim(); ++dim) dims[dim] = true;
  Tensor y = standardize("LayerNorm", input, dims, options_.eps).values;
  if (!options_.elementwise_affine) return y;
  kernels::require_same_real("LayerNorm", input, parameter("weight"));
  y = y * parameter("weight");
  return options_.bias ? y + parameter("bias") : y;
}

}  // namespace cohort::nn
