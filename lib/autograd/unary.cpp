// Element-wise functions of one tensor.

#include <cohort/autograd/ops.hpp>

#include "autograd/unary.hpp"

namespace cohort {

using namespace detail::autograd;

Tensor exp(const Tensor& x) { return unary("exp", kernels::Exp{}, x); }
Tensor log(const Tensor& x) { return unary("log", kernels::Log{}, x); }
Tensor sqrt(const Tensor& x) { return unary("sqrt", kernels::Sqrt{}, x); }
Tensor abs(const Tensor& x) { return unary("abs", kernels::Abs{}, x); }
Tensor relu(const Tensor& x) { return unary("relu", kernels::Relu{}, x); }
Tensor tanh(const Tensor& x) { return unary("tanh", kernels::Tanh{}, x); }
Tensor sigmoid(const Tensor& x) { return unary("sigmoid", kernels::Sigmoid{}, x); }
Tensor gelu(const Tensor& x) { return unary("gelu", kernels::Gelu{}, x); }

Tensor pow(const Tensor& base, double exponent) {
  return exponent == 2 ? unary("pow", kernels::Square{}, base)
                       : unary("pow", kernels::Power{exponent}, base);
}

Tensor clamp(const Tensor& x, double low, double high) {
  if (!(low <= high)) detail::fail("clamp: the bounds {} and {} are not in order", low, high);
  return unary("clamp", kernels::Clamp{low, high}, x);
}

}  // namespace cohort
