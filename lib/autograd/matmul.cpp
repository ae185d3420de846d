#include <cohort/autograd/ops.hpp>

#include "autograd/graph.hpp"
#include "core/error/report.hpp"
#include "gpu/copy.hpp"
#include "tensor/gemm.hpp"
#include "tensor/reduce.hpp"
#include "tensor/shape.hpp"

namespace cohort {

using namespace detail::autograd;

namespace {

using autograd::Backward;
using detail::fail;
using kernels::gemm;
using kernels::subrange;

Shape batch_of(const Tensor& matrices) {
  return subrange(matrices.shape(), 0, matrices.ndim() - 2);
}

Shape with_matrix(Shape batch, std::int64_t rows, std::int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

/// Applies `product` to all of `input`'s rows at once, as one matrix.
template <class Product>
Tensor on_rows(const Tensor& input, const Product& product) {
  if (input.ndim() == 2) return product(input);
  Shape shape = subrange(input.shape(), 0, input.ndim() - 1);
  const Tensor result = product(reshape(input, {element_count(shape), input.size(-1)}));
  shape.push_back(result.size(1));
  return reshape(result, shape);
}

/// Gives an input the product of `a` and `b` as its gradient.
void give_product(Backward& pass, std::size_t input, const Tensor& a, const Tensor& b,
                  const kernels::GemmOptions& options) {
  // In a batch, the input may have been broadcast, and `give` then sums over its copies.
  const Tensor& gradient = pass.gradient();
  Tensor product =
      gradient.ndim() == 2
          ? pass.destination(input)
          : Tensor::empty(with_matrix(batch_of(gradient), a.size(options.transpose_a ? -1 : -2),
                                      b.size(options.transpose_b ? -2 : -1)),
                          gradient.dtype(), gradient.device());
  gemm(product, a, b, options);
  pass.give(input, std::move(product));
}

Tensor multiply_matrices(const Tensor& a, const Tensor& b) {
  const Shape batch = kernels::broadcast_shapes("matmul", batch_of(a), batch_of(b));
  Tensor result = Tensor::empty(with_matrix(batch, a.size(-2), b.size(-1)), a.dtype(), a.device());
  gemm(result, a, b);
  if (!records(a, b)) return result;
  return record_builtin("matmul", std::move(result), {a, b},
                        [left = saved_for(b, a), right = saved_for(a, b)](Backward& pass) {
                          const Tensor& gradient = pass.gradient();
                          if (pass.needs(1))
                            give_product(pass, 1, left.get(), gradient, {.transpose_a = true});
                          if (pass.needs(0))
                            give_product(pass, 0, gradient, right.get(), {.transpose_b = true});
                        });
}

Tensor linear_on_matrix(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  Tensor result = Tensor::empty({input.size(0), weight.size(0)}, input.dtype(), input.device());
  if (bias.defined()) detail::gpu::copy(result.mutable_view(), bias.view());
  gemm(result, input, weight, {.transpose_b = true, .accumulate = bias.defined()});
  if (!records(input, weight, bias)) return result;
  return record_builtin(
      "linear", std::move(result), {input, weight, bias},
      [x = saved_for(weight, input), w = saved_for(input, weight)](Backward& pass) {
        // Parameters go first, in reverse order of registration, so that their bucket
        // can be on its way while the input's gradient is computed.
        const Tensor& gradient = pass.gradient();
        if (pass.needs(2)) pass.give(2, kernels::sum_to_shape(gradient, {gradient.size(1)}));
        if (pass.needs(1)) give_product(pass, 1, gradient, x.get(), {.transpose_a = true});
        if (pass.needs(0)) give_product(pass, 0, gradient, w.get(), {});
      });
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  kernels::require_same_real("matmul", a, b);
  if (a.ndim() == 0 || b.ndim() == 0 || a.size(-1) != b.size(b.ndim() == 1 ? 0 : -2)) {
    fail(
        "matmul: shapes {} and {} do not fit: the first needs as many columns as the second has "
        "rows",
        to_string(a.shape()), to_string(b.shape()));
  }
  if (b.ndim() == 1) {
    return reshape(matmul(a, reshape(b, {b.size(0), 1})), subrange(a.shape(), 0, a.ndim() - 1));
  }
  if (b.ndim() == 2) {
    return on_rows(a, [&](const Tensor& rows) { return multiply_matrices(rows, b); });
  }
  if (a.ndim() > 1) return multiply_matrices(a, b);
  Shape shape = batch_of(b);
  shape.push_back(b.size(-1));
  return reshape(multiply_matrices(reshape(a, {1, a.size(0)}), b), shape);
}

Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  kernels::require_same_real("linear", input, weight);
  if (weight.ndim() != 2 || input.ndim() == 0 || input.size(-1) != weight.size(1)) {
    fail("linear: input {} and weight {} do not fit: they must be [..., in] and [out, in]",
         to_string(input.shape()), to_string(weight.shape()));
  }
  if (bias.defined()) {
    kernels::require_same_real("linear", weight, bias);
    if (bias.shape() != Shape{weight.size(0)}) {
      fail("linear: the bias has shape {}, but weight {} needs [{}]", to_string(bias.shape()),
           to_string(weight.shape()), weight.size(0));
    }
  }
  return on_rows(input, [&](const Tensor& rows) { return linear_on_matrix(rows, weight, bias); });
}

}  // namespace cohort
