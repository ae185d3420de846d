#pragma once

#include <string_view>
#include <utility>

#include "autograd/graph.hpp"
#include "autograd/unary_kernels.hpp"
#include "tensor/elementwise.hpp"

namespace cohort::detail::autograd {

/// `function(gradient, rest...)` at each element, overwriting the gradient if nobody else has it,
/// since its memory is still in the cache.
template <class Function, class... Rest>
Tensor map_gradient(Backward& pass, const Function& function, const Rest&... rest) {
  const Tensor gradient = pass.take_gradient();
  return kernels::map_into(is_reusable(gradient) ? gradient : kernels::empty_like(gradient),
                           function, gradient, rest...);
}

/// Applies and records an element-wise function, which has `operator()(x)`, a constant `saves` and
/// `backward(gradient, saved)`.
template <class Function>
Tensor unary(std::string_view name, const Function& function, const Tensor& x) {
  detail::require_real(x.dtype(), name);
  Tensor result = kernels::mapped(function, x);
  if (!records(x)) return result;
  Saved saved(Function::saves == kernels::Saves::input ? x : result);
  return record_builtin(
      name, std::move(result), {x}, [function, saved = std::move(saved)](Backward& pass) {
        Tensor gradient = map_gradient(pass, kernels::GradientOf<Function>{function}, saved.get());
        pass.give(0, std::move(gradient));
      });
}

}  // namespace cohort::detail::autograd
