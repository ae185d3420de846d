#include "autograd/softmax.hpp"

#include <cohort/autograd/ops.hpp>

#include "autograd/softmax_kernels.hpp"
#include "autograd/unary.hpp"
#include "tensor/reduce.hpp"

namespace cohort {

using namespace detail::autograd;

using autograd::Backward;
using autograd::Saved;

SoftmaxTerms detail::autograd::softmax_terms(const Tensor& x, int dim) {
  const Tensor shifted = kernels::mapped(kernels::Subtract{}, x, kernels::max_over(x, dim));
  const Tensor exponentials = exp(shifted);
  return {shifted, exponentials, kernels::sum_over(exponentials, kernels::only(dim))};
}

Tensor softmax(const Tensor& x, int dim) {
  detail::require_real(x.dtype(), "softmax");
  dim = kernels::resolve_dim("softmax", x.shape(), dim);
  const SoftmaxTerms terms = softmax_terms(x, dim);
  const Tensor result = terms.exponentials / terms.totals;
  return record_builtin("softmax", result, {x}, [y = Saved(result), dim](Backward& pass) {
    const Tensor expected = kernels::sum_over(pass.gradient() * y.get(), kernels::only(dim));
    pass.give(0, map_gradient(pass, kernels::SoftmaxGradient{}, y.get(), expected));
  });
}

Tensor log_softmax(const Tensor& x, int dim) {
  detail::require_real(x.dtype(), "log_softmax");
  dim = kernels::resolve_dim("log_softmax", x.shape(), dim);
  const SoftmaxTerms terms = softmax_terms(x, dim);
  const Tensor result = terms.shifted - log(terms.totals);
  return record_builtin("log_softmax", result, {x}, [y = Saved(result), dim](Backward& pass) {
    const Tensor total = kernels::sum_over(pass.gradient(), kernels::only(dim));
    pass.give(0, map_gradient(pass, kernels::LogSoftmaxGradient{}, y.get(), total));
  });
}

}  // namespace cohort
