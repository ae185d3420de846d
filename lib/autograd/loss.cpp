#include <cohort/autograd/loss.hpp>

#include <cohort/autograd/ops.hpp>

#include "autograd/graph.hpp"
#include "autograd/softmax.hpp"
#include "autograd/softmax_kernels.hpp"
#include "tensor/elementwise.hpp"
#include "tensor/scatter.hpp"

namespace cohort {

using namespace detail::autograd;

namespace {

using detail::fail;
using kernels::reshaped;

Tensor reduced(const Tensor& terms, const LossOptions& options) {
  if (options.reduction == Reduction::none) return terms;
  return options.reduction == Reduction::sum ? sum(terms) : mean(terms);
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const LossOptions& options) {
  detail::require_real(logits.dtype(), "cross_entropy");
  kernels::require_same_device("cross_entropy", logits, labels);
  if (logits.ndim() != 2 || labels.shape() != Shape{logits.size(0)}) {
    fail(
        "cross_entropy: logits {} and labels {} do not fit: they must be [samples, classes] and "
        "[samples]",
        to_string(logits.shape()), to_string(labels.shape()));
  }
  const std::int64_t samples = logits.size(0);
  const std::int64_t classes = logits.size(1);
  const Tensor positions = kernels::checked_indices("cross_entropy", "label", labels, classes);
  detail::gpu::map_anywhere<std::int64_t, const std::int64_t>(
      kernels::FlatPosition{classes}, positions.mutable_view(),
      Tensor::arange(samples, DType::int64, logits.device()).view());

  const SoftmaxTerms terms = softmax_terms(logits, 1);
  const Tensor chosen = kernels::gather(reshaped(terms.shifted, {logits.numel()}), positions);
  Tensor losses = log(reshaped(terms.totals, {samples})) - chosen;

  // The gradient is the softmax, less one at the label. Nobody else can write to what is captured.
  auto backward = [exponentials = terms.exponentials, totals = terms.totals,
                   positions](autograd::Backward& pass) {
    Tensor gradient = exponentials * (reshaped(pass.gradient(), totals.shape()) / totals);
    kernels::scatter_add(reshaped(gradient, {gradient.numel()}), -pass.gradient(),
                         {.to = positions, .grouped = true});
    pass.give(0, std::move(gradient));
  };
  return reduced(record_builtin("cross_entropy", std::move(losses), {logits}, std::move(backward)),
                 options);
}

Tensor mse_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options) {
  kernels::require_same_real("mse_loss", prediction, target);
  // Broadcasting [n, 1] against [n] would silently compare every pair.
  if (prediction.shape() != target.shape()) {
    fail("mse_loss: prediction {} and target {} differ in shape; reshape() one of them",
         to_string(prediction.shape()), to_string(target.shape()));
  }
  return reduced(pow(prediction - target, 2), options);
}

}  // namespace cohort
