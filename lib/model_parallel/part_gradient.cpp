#include "model_parallel/part_gradient.hpp"

#include <numeric>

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

Gradient of_slice(const Shape& shape, const rpc::Part& part, Tensor gradient) {
  const int dim = kernels::resolve_dim("to_here", shape, part.dim);
  const std::int64_t count = part.end - part.begin;
  if (dim == 0) {
    std::vector<std::int64_t> rows(static_cast<std::size_t>(count));
    std::iota(rows.begin(), rows.end(), part.begin);
    return {std::move(gradient), Tensor::from(rows)};
  }
  const Tensor whole = Tensor::zeros(shape, gradient.dtype());
  kernels::sliced(whole, dim, part.begin, count).copy_from(gradient);
  return {whole};
}

Gradient of_element(const Shape& shape, std::int64_t index, Tensor gradient) {
  if (shape.empty()) return {std::move(gradient)};
  const Tensor row = Tensor::zeros(with_rows(shape, 1), gradient.dtype());
  kernels::alias(row, {}, {}, index % row.numel()).copy_from(gradient);
  return {row, Tensor::from({index / row.numel()})};
}

}  // namespace

Gradient gradient_of_whole(const Shape& shape, const rpc::Part& part, Tensor gradient) {
  switch (part.kind) {
    case rpc::Part::Kind::rows: return of_rows(shape, part, gradient);
    case rpc::Part::Kind::slice: return of_slice(shape, part, std::move(gradient));
    case rpc::Part::Kind::element: return of_element(shape, part.begin, std::move(gradient));
    default: return {std::move(gradient)};
  }
}

}  // namespace cohort::detail::model_parallel
