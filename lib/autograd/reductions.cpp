#include <cohort/autograd/ops.hpp>

#include "autograd/graph.hpp"
#include "core/array/dispatch.hpp"
#include "tensor/reduce.hpp"
#include "tensor/shape.hpp"

namespace cohort {

using namespace detail::autograd;

namespace {

using detail::fail;
using kernels::DimSet;

DimSet all_dims(const Tensor& x) { return {(1U << x.ndim()) - 1}; }

DimSet listed_dims(std::string_view operation, const Tensor& x, const Dims& dims) {
  DimSet set;
  for (const std::int64_t listed : dims) {
    const int dim = kernels::resolve_dim(operation, x.shape(), listed);
    if (set[dim]) fail("{}: {} lists dimension {} twice", operation, to_string(dims), dim);
    set[dim] = true;
  }
  return set;
}

/// Drops the reduced dimensions from a kernel's result, unless they are to be kept.
Tensor squeezed(const Tensor& reduced, DimSet dims, const DimOptions& options) {
  Shape shape;
  for (int dim = 0; dim < reduced.ndim(); ++dim) {
    if (options.keepdim || !dims[dim]) shape.push_back(reduced.shape()[dim]);
  }
  return kernels::reshaped(reduced, shape);
}

enum class SumKind : std::uint8_t { sum, mean };

Tensor sum_of(SumKind kind, const Tensor& x, DimSet dims, const DimOptions& options) {
  const bool is_mean = kind == SumKind::mean;
  const char* const name = is_mean ? "mean" : "sum";
  detail::require_real(x.dtype(), name);
  const Tensor reduced = is_mean ? kernels::mean_over(x, dims) : kernels::sum_over(x, dims);
  const std::int64_t divisor = is_mean ? kernels::reduced_count(x.shape(), dims) : 1;
  Tensor result = squeezed(reduced, dims, options);
  if (!records(x)) return result;
  return record_builtin(
      name, std::move(result), {x},
      [kept = reduced.shape(), shape = x.shape(), divisor](autograd::Backward& pass) {
        Tensor share = kernels::reshaped(pass.gradient(), kept);
        if (divisor != 1) share = share / static_cast<double>(divisor);
        pass.give(0, kernels::expanded(share, shape));
      });
}

}  // namespace

Tensor sum(const Tensor& x) { return sum_of(SumKind::sum, x, all_dims(x), {}); }

Tensor sum(const Tensor& x, const Dims& dims, const DimOptions& options) {
  return sum_of(SumKind::sum, x, listed_dims("sum", x, dims), options);
}

Tensor mean(const Tensor& x) { return sum_of(SumKind::mean, x, all_dims(x), {}); }

Tensor mean(const Tensor& x, const Dims& dims, const DimOptions& options) {
  return sum_of(SumKind::mean, x, listed_dims("mean", x, dims), options);
}

Tensor argmax(const Tensor& x, int dim, const DimOptions& options) {
  dim = kernels::resolve_dim("argmax", x.shape(), dim);
  if (x.size(dim) == 0) fail("argmax: dimension {} of {} is empty", dim, to_string(x.shape()));
  return squeezed(kernels::argmax_over(x, dim), kernels::only(dim), options);
}

}  // namespace cohort
