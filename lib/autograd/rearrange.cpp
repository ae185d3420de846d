// Operations that move or convert elements without computing with them.

#include <algorithm>

#include <cohort/autograd/ops.hpp>

#include "autograd/engine.hpp"
#include "core/error/report.hpp"
#include "gpu/copy.hpp"
#include "tensor/shape.hpp"

namespace cohort {

using namespace detail::autograd;

namespace {

using autograd::Backward;
using detail::fail;
using kernels::resolve_dim;

Shape infer_shape(const Tensor& x, const Shape& wanted) {
  Shape shape = wanted;
  std::int64_t* unknown = std::find(shape.begin(), shape.end(), -1);
  if (unknown != shape.end()) *unknown = 1;
  if (std::any_of(shape.begin(), shape.end(), [](std::int64_t extent) { return extent < 0; })) {
    fail("reshape: in {}, one extent may be -1 and no other may be negative", to_string(wanted));
  }
  if (unknown != shape.end()) {
    const std::int64_t known = element_count(shape);
    if (known == 0) {
      fail("reshape: -1 cannot be inferred beside the 0 in {}; give that extent",
           to_string(wanted));
    }
    *unknown = x.numel() / known;
  }
  if (element_count(shape) != x.numel()) {
    fail("reshape: the {} elements of {} do not fill shape {}", x.numel(), to_string(x.shape()),
         to_string(wanted));
  }
  return shape;
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  Tensor result = kernels::reshaped(x, infer_shape(x, shape));
  // Otherwise `set_requires_grad` on the result would mark `x` too, for this one shape.
  if (result.is(x)) result = x.detach();
  return record_builtin("reshape", std::move(result), {x}, [original = x.shape()](Backward& pass) {
    Tensor gradient = kernels::reshaped(pass.take_gradient(), original);
    pass.give(0, std::move(gradient));
  });
}

Tensor transpose(const Tensor& x, int dim0, int dim1) {
  dim0 = resolve_dim("transpose", x.shape(), dim0);
  dim1 = resolve_dim("transpose", x.shape(), dim1);
  return record_builtin("transpose", kernels::transposed(x, dim0, dim1), {x}, [=](Backward& pass) {
    pass.give(0, kernels::transposed(pass.gradient(), dim0, dim1));
  });
}

Tensor slice(const Tensor& x, int dim, std::int64_t begin, std::int64_t end, std::int64_t step) {
  dim = resolve_dim("slice", x.shape(), dim);
  if (step < 1) fail("slice: the step is {}, but must be positive", step);
  const auto resolve = [extent = x.size(dim)](std::int64_t bound) {
    return std::clamp<std::int64_t>(bound < 0 ? bound + extent : bound, 0, extent);
  };
  begin = resolve(begin);
  end = resolve(end);
  const std::int64_t count = end > begin ? (end - begin - 1) / step + 1 : 0;
  const Slice range{dim, begin, count, step};
  return record_builtin("slice", range.of(x), {x},
                        [range](Backward& pass) { Pass::give_slice(pass, range); });
}

Tensor concatenate(const std::vector<Tensor>& parts, int dim) {
  if (parts.empty()) fail("concatenate: the list of tensors is empty");
  const Tensor& first = parts.front();
  dim = resolve_dim("concatenate", first.shape(), dim);
  Shape shape = first.shape();
  std::vector<std::int64_t> bounds{0};
  for (const Tensor& part : parts) {
    kernels::require_same_device("concatenate", first, part);
    if (part.ndim() == first.ndim()) shape[dim] = part.size(dim);
    if (part.dtype() != first.dtype() || part.shape() != shape) {
      fail("concatenate: tensor {} is {} and tensor 0 is {}, but only dimension {} may differ",
           bounds.size() - 1, to_string(part.layout()), to_string(first.layout()), dim);
    }
    bounds.push_back(bounds.back() + shape[dim]);
  }
  shape[dim] = bounds.back();
  auto piece = [dim, bounds = std::move(bounds)](const Tensor& whole, std::size_t i) {
    return kernels::sliced(whole, dim, bounds[i], bounds[i + 1] - bounds[i]);
  };

  Tensor result = Tensor::empty(shape, first.dtype(), first.device());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    detail::gpu::copy(piece(result, i).mutable_view(), parts[i].view());
  }
  return record_builtin("concatenate", std::move(result), parts,
                        [piece = std::move(piece), count = parts.size()](Backward& pass) {
                          for (std::size_t i = count; i-- > 0;)
                            pass.give(i, piece(pass.gradient(), i));
                        });
}

Tensor Tensor::to(Device device) const {
  const Device origin = this->device();
  if (origin == device) return *this;
  return record_builtin("to", kernels::moved(*this, device), {*this}, [origin](Backward& pass) {
    pass.give(0, kernels::moved(pass.gradient(), origin));
  });
}

Tensor cast(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return record_builtin("cast", kernels::converted(x, dtype), {x},
                        [](Backward& pass) { pass.give(0, pass.take_gradient()); });
}

}  // namespace cohort
