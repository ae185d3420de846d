// Element-wise functions of two operands. `Backward::give` undoes the broadcasts.

#include <cohort/autograd/ops.hpp>

#include "autograd/arithmetic_kernels.hpp"
#include "autograd/unary.hpp"

namespace cohort {

using namespace detail::autograd;

namespace {

using autograd::Backward;
using autograd::Saved;
using kernels::mapped;
using kernels::WithScalar;

template <class Function>
Tensor combine(std::string_view name, const Tensor& a, const Tensor& b) {
  kernels::require_same_real(name, a, b);
  const Shape shape = kernels::broadcast_shapes(name, a.shape(), b.shape());
  return kernels::map_into(Tensor::empty(shape, a.dtype(), a.device()), Function{}, a, b);
}

/// `Function(x, scalar)`, whose gradient is `backward(gradient)`.
template <class Function, class GradientFunction>
Tensor with_scalar(std::string_view name, const Tensor& x, double scalar,
                   GradientFunction backward) {
  detail::require_real(x.dtype(), name);
  Tensor result = mapped(WithScalar<Function>{scalar}, x);
  if (!records(x)) return result;
  return record_builtin(name, std::move(result), {x}, [backward](Backward& pass) {
    pass.give(0, backward(pass.take_gradient()));
  });
}

Tensor unchanged(Tensor gradient) { return gradient; }

}  // namespace

Tensor operator+(const Tensor& a, const Tensor& b) {
  Tensor result = combine<kernels::Add>("add", a, b);
  if (!records(a, b)) return result;
  return record_builtin("add", std::move(result), {a, b}, [](Backward& pass) {
    pass.give(1, pass.gradient());
    pass.give(0, pass.take_gradient());
  });
}

Tensor operator-(const Tensor& a, const Tensor& b) {
  Tensor result = combine<kernels::Subtract>("subtract", a, b);
  if (!records(a, b)) return result;
  return record_builtin("subtract", std::move(result), {a, b}, [](Backward& pass) {
    if (pass.needs(1)) pass.give(1, -pass.gradient());
    pass.give(0, pass.take_gradient());
  });
}

Tensor operator*(const Tensor& a, const Tensor& b) {
  Tensor result = combine<kernels::Multiply>("multiply", a, b);
  if (!records(a, b)) return result;
  return record_builtin("multiply", std::move(result), {a, b},
                        [left = saved_for(b, a), right = saved_for(a, b)](Backward& pass) {
                          if (pass.needs(1)) pass.give(1, pass.gradient() * left.get());
                          if (pass.needs(0)) pass.give(0, pass.gradient() * right.get());
                        });
}

Tensor operator/(const Tensor& a, const Tensor& b) {
  Tensor result = combine<kernels::Divide>("divide", a, b);
  if (!records(a, b)) return result;
  return record_builtin(
      "divide", std::move(result), {a, b},
      [left = saved_for(b, a), right = Saved(b)](Backward& pass) {
        const Tensor& gradient = pass.gradient();
        if (pass.needs(1)) {
          pass.give(1, mapped(kernels::DivisorGradient{}, gradient, left.get(), right.get()));
        }
        if (pass.needs(0)) pass.give(0, gradient / right.get());
      });
}

Tensor pow(const Tensor& base, const Tensor& exponent) {
  Tensor result = combine<kernels::Pow>("pow", base, exponent);
  if (!records(base, exponent)) return result;
  return record_builtin(
      "pow", std::move(result), {base, exponent},
      [a = Saved(base), b = Saved(exponent)](Backward& pass) {
        const Tensor& gradient = pass.gradient();
        if (pass.needs(1))
          pass.give(1, mapped(kernels::ExponentGradient{}, gradient, a.get(), b.get()));
        if (pass.needs(0))
          pass.give(0, mapped(kernels::BaseGradient{}, gradient, a.get(), b.get()));
      });
}

Tensor operator+(const Tensor& a, double b) {
  return with_scalar<kernels::Add>("add", a, b, unchanged);
}

Tensor operator-(const Tensor& a, double b) {
  return with_scalar<kernels::Add>("subtract", a, -b, unchanged);
}

Tensor operator*(const Tensor& a, double b) {
  return with_scalar<kernels::Multiply>("multiply", a, b,
                                        [b](const Tensor& gradient) { return gradient * b; });
}

Tensor operator/(const Tensor& a, double b) {
  return with_scalar<kernels::Divide>("divide", a, b,
                                      [b](const Tensor& gradient) { return gradient / b; });
}

Tensor operator+(double a, const Tensor& b) { return b + a; }

Tensor operator-(double a, const Tensor& b) {
  return with_scalar<kernels::Flipped<kernels::Subtract>>(
      "subtract", b, a, [](const Tensor& gradient) { return -gradient; });
}

Tensor operator*(double a, const Tensor& b) { return b * a; }

Tensor operator/(double a, const Tensor& b) { return unary("divide", kernels::Reciprocal{a}, b); }

Tensor operator-(const Tensor& x) {
  return with_scalar<kernels::Multiply>("negate", x, -1,
                                        [](const Tensor& gradient) { return -gradient; });
}

}  // namespace cohort
