#include <cohort/autograd/gradient.hpp>

#include <cohort/autograd/ops.hpp>

#include "autograd/graph.hpp"
#include "tensor/elementwise.hpp"
#include "tensor/scatter.hpp"

namespace cohort {
namespace detail::autograd {
namespace {

void check_rows(std::string_view operation, const Tensor& rows, std::int64_t bound) {
  if (rows.dtype() != DType::int64 || rows.ndim() != 1) {
    fail("{}: the rows of a sparse gradient must be a list of int64, not {}", operation,
         to_string(rows.layout()));
  }
  if (rows.device() != Device::cpu) {
    return kernels::check_rows_on_gpu(operation, kernels::contiguous(rows).view(), bound);
  }
  std::int64_t previous = -1;
  for (const std::int64_t row : rows.to_vector<std::int64_t>()) {
    if (row <= previous || row >= bound) {
      fail("{}: a sparse gradient lists row {}, but rows must ascend, from 0 to less than {}",
           operation, row, bound);
    }
    previous = row;
  }
}

}  // namespace

Gradient add_sparse(const std::vector<Gradient>& terms, Shape shape) {
  std::vector<Tensor> listed;
  listed.reserve(terms.size());
  for (const Gradient& term : terms) listed.push_back(term.rows);
  const auto [rows, slots] = kernels::distinct_rows(concatenate(listed), shape[0]);
  shape[0] = rows.numel();
  const Tensor values = Tensor::zeros(shape, terms.front().values.dtype(), rows.device());
  std::int64_t begin = 0;
  for (const Gradient& term : terms) {
    const Tensor to = kernels::sliced(slots, 0, begin, term.rows.numel());
    kernels::scatter_add(values, term.values, {.to = to, .grouped = true});
    begin += to.numel();
  }
  return {values, rows};
}

void check_gradient(std::string_view operation, const Gradient& gradient, DType dtype,
                    const Shape& shape) {
  if (!gradient.defined()) {
    if (gradient.is_sparse()) fail("{}: a sparse gradient has rows but no values", operation);
    return;
  }
  Shape expected = shape;
  if (gradient.is_sparse()) {
    if (shape.empty())
      fail("{}: a scalar has no rows, so its gradient cannot be sparse", operation);
    check_device(operation, gradient, gradient.values.device());
    check_rows(operation, gradient.rows, shape[0]);
    expected[0] = gradient.rows.numel();
  }
  if (gradient.values.dtype() != dtype || gradient.values.shape() != expected) {
    fail("{}: the gradient is {}, but must be {}", operation, to_string(gradient.values.layout()),
         to_string(Layout(dtype, expected)));
  }
}

void check_device(std::string_view operation, const Gradient& gradient, Device device) {
  for (const Tensor* part : {&gradient.values, &gradient.rows}) {
    if (part->defined() && part->device() != device) {
      fail("{}: the gradient is on {}, but must be on {}; move it with to()", operation,
           to_string(part->device()), to_string(device));
    }
  }
}

Gradient moved(const Gradient& gradient, Device device) {
  if (!gradient.defined()) return {};
  const Tensor values = kernels::moved(gradient.values, device);
  if (!gradient.is_sparse()) return {values};
  const Tensor rows = kernels::moved(gradient.rows, device);
  if (device != Device::cpu) return {values, rows};
  std::vector<std::int64_t> numbers = rows.to_vector<std::int64_t>();
  while (!numbers.empty() && numbers.back() == kernels::no_row) numbers.pop_back();
  return {kernels::sliced(values, 0, 0, std::ssize(numbers)), Tensor::from(numbers)};
}

void add_in_place(const Tensor& total, const Gradient& term) {
  if (term.is_sparse()) {
    kernels::scatter_add(total, term.values,
                         {.to = kernels::contiguous(term.rows), .grouped = true});
  } else {
    kernels::map_into(total, kernels::Add{}, total, term.values);
  }
}

}  // namespace detail::autograd

using namespace detail::autograd;

Gradient add_gradients(const Gradient& a, const Gradient& b, const Shape& shape) {
  if (!a.defined()) return b;
  if (!b.defined()) return a;
  const DType dtype = a.values.dtype();
  detail::require_real(dtype, "add_gradients");
  check_gradient("add_gradients", a, dtype, shape);
  check_gradient("add_gradients", b, dtype, shape);
  check_device("add_gradients", b, a.values.device());
  if (a.is_sparse() && b.is_sparse()) return add_sparse({a, b}, shape);
  if (!a.is_sparse() && !b.is_sparse())
    return {kernels::mapped(kernels::Add{}, a.values, b.values)};
  const Tensor total = (a.is_sparse() ? b : a).values.clone();
  add_in_place(total, a.is_sparse() ? a : b);
  return {total};
}

Tensor to_dense(const Gradient& gradient, const Shape& shape) {
  if (!gradient.defined()) return {};
  check_gradient("to_dense", gradient, gradient.values.dtype(), shape);
  if (!gradient.is_sparse()) return gradient.values;
  Tensor dense = Tensor::zeros(shape, gradient.values.dtype(), gradient.values.device());
  add_in_place(dense, gradient);
  return dense;
}

}  // namespace cohort
