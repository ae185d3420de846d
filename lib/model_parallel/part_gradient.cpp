#include "model_parallel/part_gradient.hpp"

#include <numeric>

#include <cohort/autograd/ops.hpp>
#include <cohort/serial/codec.hpp>

#include "autograd/graph.hpp"
#include "tensor/scatter.hpp"
#include "tensor/shape.hpp"

namespace cohort::detail::model_parallel {
namespace {

Shape with_rows(Shape shape, std::int64_t count) {
  shape[0] = count;
  return shape;
}

Gradient of_rows(const Shape& shape, const rpc::Part& part, const Tensor& gradient) {
  const Tensor listed = Tensor::from(part.indices);
  const auto [rows, slots] = kernels::distinct_rows(listed, shape[0]);
  const Tensor sums = Tensor::zeros(with_rows(shape, rows.numel()), gradient.dtype());
  kernels::scatter_add(sums, kernels::reshaped(gradient, with_rows(shape, listed.numel())),
                       {.to = slots});
  return {sums, rows};
}

Gradient of_row_range(const rpc::Part& part, Tensor gradient) {
  std::vector<std::int64_t> rows(static_cast<std::size_t>(part.end - part.begin));
  std::iota(rows.begin(), rows.end(), part.begin);
  return {std::move(gradient), Tensor::from(rows)};
}

Gradient of_element(const Shape& shape, std::int64_t index, Tensor gradient) {
  if (shape.empty()) return {std::move(gradient)};
  const Tensor row = Tensor::zeros(with_rows(shape, 1), gradient.dtype());
  kernels::alias(row, {}, {}, index % row.numel()).copy_from(gradient);
  return {row, Tensor::from({index / row.numel()})};
}

Gradient gradient_of_whole(const Shape& shape, const rpc::Part& part, Tensor gradient) {
  switch (part.kind) {
    case rpc::Part::Kind::rows: return of_rows(shape, part, gradient);
    case rpc::Part::Kind::slice: return of_row_range(part, std::move(gradient));
    case rpc::Part::Kind::element: return of_element(shape, part.begin, std::move(gradient));
    default: return {std::move(gradient)};
  }
}

}  // namespace

bool has_whole_rows(const Shape& shape, const rpc::Part& part) {
  if (part.kind == rpc::Part::Kind::element) return shape.size() <= 1;
  return part.kind != rpc::Part::Kind::slice ||
         kernels::resolve_dim("to_here", shape, part.dim) == 0;
}

Tensor record_part(Tensor values, const Tensor& whole, const rpc::Part& part) {
  // What counts is the grad mode where the read began, which may be on another thread or rank.
  const ScopedValue<bool> recording(autograd::thread_state().grad_enabled, true);
  return autograd::record_builtin(
      "to_here", std::move(values), {whole},
      [shape = whole.shape(), device = whole.device(), part](autograd::Backward& pass) {
        Gradient gradient =
            gradient_of_whole(shape, part, kernels::moved(pass.take_gradient(), Device::cpu));
        pass.give(0,
                  device == Device::cpu ? std::move(gradient) : autograd::moved(gradient, device));
      });
}

Tensor placeholder_for_part(const Tensor& whole, const rpc::Part& part) {
  if (part.kind == rpc::Part::Kind::element) {
    return record_part(Tensor::empty({}, whole.dtype()), whole, part);
  }
  const ScopedValue<bool> recording(autograd::thread_state().grad_enabled, true);
  return cohort::slice(whole, part.dim, part.begin, part.end);
}

}  // namespace cohort::detail::model_parallel
