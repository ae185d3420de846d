#include "rpc/references/selection.hpp"

#include <cstring>

#include "core/array/copy.hpp"
#include "core/error/report.hpp"
#include "gpu/copy.hpp"
#include "gpu/gpu.hpp"
#include "tensor/access.hpp"
#include "tensor/shape.hpp"

namespace cohort::detail::rpc {
namespace {

using Kind = rpc::Part::Kind;

std::size_t product(const Shape& shape, int begin, int end) {
  std::size_t count = 1;
  for (int dim = begin; dim < end; ++dim) count *= static_cast<std::size_t>(shape[dim]);
  return count;
}

// Work on a GPU first waits for the default stream, which a `WriteLock` has ordered after its
// holder's writes. The work has ended before the lock is released.

Tensor copy_out_of_views(const Tensor& tensor, const Selection& selection) {
  const bool on_host = tensor.device() == Device::cpu;
  if (!on_host) gpu::order({}, cuda::current_stream());
  Tensor result = Tensor::empty(selection.layout().shape(), tensor.dtype(), tensor.device());
  const View to = result.mutable_view();
  auto* next = static_cast<std::byte*>(to.data());
  std::vector<gpu::ArrayCopy> copies;
  for (const Tensor& from : selection.views_of(tensor)) {
    const Layout packed(from.dtype(), from.shape());
    copies.push_back({View(next, packed, to.device(), to.stream()), from.view()});
    next += packed.nbytes();
  }
  if (on_host) {
    for (const gpu::ArrayCopy& copy : copies) gpu::copy(copy.to, copy.from);
  } else {
    gpu::copy_all(to.stream(), copies);
    cuda::synchronize();
  }
  return result;
}

}  // namespace

Selection::Selection(const char* operation, const ValueInfo& tensor, const rpc::Part& part)
    : part_(part),
      layout_(part.kind == Kind::whole ? Layout(tensor.dtype, tensor.shape) : Layout()) {
  switch (part.kind) {
    case Kind::slice: select_slice(operation, tensor, part); break;
    case Kind::rows: select_rows(operation, tensor, part); break;
    case Kind::element:
      if (part.begin < 0 || part.begin >= element_count(tensor.shape)) {
        fail("{}: shape {} has no element {}", operation, to_string(tensor.shape), part.begin);
      }
      layout_ = Layout(tensor.dtype, Shape());
      bytes_ = layout_.nbytes();
      first_ = static_cast<std::size_t>(part.begin) * bytes_;
      break;
    default: bytes_ = layout_.nbytes();
  }
  if (bytes_ == 0) count_ = 0;
}

void Selection::select_slice(const char* operation, const ValueInfo& tensor,
                             const rpc::Part& part) {
  Shape shape = tensor.shape;
  if (part.dim < -shape.size() || part.dim >= shape.size()) {
    fail("{}: shape {} has no dimension {}", operation, to_string(shape), part.dim);
  }
  const int dim = part.dim < 0 ? part.dim + shape.size() : part.dim;
  if (part.begin < 0 || part.begin > part.end || part.end > shape[dim]) {
    fail("{}: the slice from {} to {} does not lie within dimension {} of shape {}", operation,
         part.begin, part.end, dim, to_string(shape));
  }
  const std::size_t step = product(shape, dim + 1, shape.size()) * size_of(tensor.dtype);
  count_ = product(shape, 0, dim);
  bytes_ = static_cast<std::size_t>(part.end - part.begin) * step;
  first_ = static_cast<std::size_t>(part.begin) * step;
  stride_ = static_cast<std::size_t>(shape[dim]) * step;
  shape[dim] = part.end - part.begin;
  layout_ = Layout(tensor.dtype, shape);
}

void Selection::select_rows(const char* operation, const ValueInfo& tensor, const rpc::Part& part) {
  if (tensor.shape.empty()) fail("{}: a tensor with no dimensions has no rows", operation);
  if (element_count(part.index_shape) != std::ssize(part.indices)) {
    fail("{}: {} indices do not fill shape {}", operation, part.indices.size(),
         to_string(part.index_shape));
  }
  for (const std::int64_t row : part.indices) {
    if (row < 0 || row >= tensor.shape[0]) {
      fail("{}: shape {} has no row {}", operation, to_string(tensor.shape), row);
    }
  }
  Shape shape = part.index_shape;
  for (int dim = 1; dim < tensor.shape.size(); ++dim) shape.push_back(tensor.shape[dim]);
  layout_ = Layout(tensor.dtype, shape);
  count_ = part.indices.size();
  bytes_ = stride_ = product(tensor.shape, 1, tensor.shape.size()) * size_of(tensor.dtype);
  rows_ = part.indices.data();
}

std::vector<Tensor> Selection::views_of(const Tensor& tensor) const {
  if (count_ == 0) return {};
  if (part_.kind == Kind::whole) return {tensor};
  if (part_.kind == Kind::slice) {
    const int dim = kernels::resolve_dim("to_here", tensor.shape(), part_.dim);
    return {kernels::sliced(tensor, dim, part_.begin, part_.end - part_.begin)};
  }
  if (part_.kind == Kind::element) {
    Tensor element = tensor;
    std::int64_t index = part_.begin;
    for (int dim = tensor.ndim() - 1; dim >= 0; --dim) {
      element = kernels::sliced(element, dim, index % tensor.size(dim), 1);
      index /= tensor.size(dim);
    }
    return {element};
  }
  std::vector<Tensor> rows;
  rows.reserve(count_);
  for (const std::int64_t row : part_.indices) rows.push_back(kernels::sliced(tensor, 0, row, 1));
  return rows;
}

Tensor empty_for(const Selection& selection) {
  const Layout& layout = selection.layout();
  return {std::make_shared<Storage>(host_pool().allocate(layout.nbytes())), layout};
}

std::byte* bytes_in(const Tensor& tensor) {
  const TensorData& data = tensor::TensorAccess::data(tensor);
  return data.storage->block().data.get() + data.offset;
}

Tensor host_copy(const ConstView& values) {
  Tensor result = Tensor::empty(values.shape(), values.dtype());
  gpu::pack(bytes_in(result), values);
  return result;
}

Tensor copy_out(const Tensor& tensor, const Selection& selection) {
  if (tensor.device() != Device::cpu || !tensor.is_contiguous()) {
    return copy_out_of_views(tensor, selection);
  }
  const ConstView from = tensor.view();
  Tensor result = empty_for(selection);
  std::byte* to = bytes_in(result);
  const std::size_t bytes = selection.run_bytes();
  for (std::size_t run = 0; run < selection.run_count(); ++run, to += bytes) {
    std::memcpy(to, static_cast<const std::byte*>(from.data()) + selection.offset(run), bytes);
  }
  return result;
}

void check_update(const char* operation, const Selection& selection, const Layout& values,
                  const Update& update) {
  const Layout& target = selection.layout();
  if (!broadcasts_to(values.shape(), target.shape())) {
    fail("{}: values of shape {} do not broadcast to {}", operation, to_string(values.shape()),
         to_string(target.shape()));
  }
  if (update.op == ReduceOp::average) fail("{}: an average cannot be accumulated", operation);
  if (update.op) comm::make_reduction(operation, target.dtype(), *update.op, 1);
}

PreparedUpdate::PreparedUpdate(const char* operation, const Selection& selection,
                               const ConstView& values, const Update& update)
    : selection_(selection), values_(static_cast<const std::byte*>(values.data())) {
  check_update(operation, selection, values, update);
  const Layout& layout = selection.layout();
  if (update.op) reduction_ = comm::Reduction{layout.dtype(), *update.op};
  if (values.dtype() != layout.dtype() || values.numel() != layout.numel() ||
      !values.is_contiguous() || values.device() != Device::cpu) {
    converted_ = empty_for(selection);
    gpu::copy(converted_.mutable_view(), values);
    values_ = bytes_in(converted_);
  }
  if (update.fetch) {
    old_ = empty_for(selection);
    old_bytes_ = bytes_in(old_);
  }
}

void PreparedUpdate::apply(std::byte* elements) {
  for (std::size_t run = 0; run < selection_.run_count(); ++run) {
    apply_run(run, elements + selection_.offset(run));
  }
}

void PreparedUpdate::apply(const Tensor& tensor) {
  if (spans_overlap(tensor.view(), ConstView(values_, selection_.layout()))) {
    converted_ = host_copy(ConstView(values_, selection_.layout()));
    values_ = bytes_in(converted_);
  }
  const bool on_host = tensor.device() == Device::cpu;
  if (on_host && tensor.is_contiguous()) {
    tensor.storage()->bump_version();
    return apply(bytes_in(tensor));
  }
  if (overlaps_itself(tensor.layout())) {
    fail(
        "rpc: the strides {} of the owner's tensor make its elements overlap, so it cannot be "
        "written",
        to_string(tensor.layout().strides()));
  }
  if (!on_host) gpu::order({}, cuda::current_stream());
  apply_to_views(tensor);
  if (on_host) return;
  if (old_.defined()) old_ = kernels::moved(old_, tensor.device());
  cuda::synchronize();
}

void PreparedUpdate::apply_run(std::size_t run, std::byte* elements) {
  const std::size_t bytes = selection_.run_bytes();
  if (old_bytes_ != nullptr) std::memcpy(old_bytes_ + run * bytes, elements, bytes);
  if (reduction_) {
    comm::reduce_pair(*reduction_, elements, elements, values_ + run * bytes, bytes);
  } else {
    std::memcpy(elements, values_ + run * bytes, bytes);
  }
}

// The host does the arithmetic, so that every dtype and reduction gives the same bits as for a
// tensor in host memory.
void PreparedUpdate::apply_to_views(const Tensor& tensor) {
  std::size_t run = 0;
  for (const Tensor& view : selection_.views_of(tensor)) {
    const Block stage = host_pool().allocate(Layout(view.dtype(), view.shape()).nbytes());
    if (reduction_ || old_bytes_ != nullptr) gpu::pack(stage.data.get(), view.view());
    for (std::size_t at = 0; at < stage.size; at += selection_.run_bytes()) {
      apply_run(run++, stage.data.get() + at);
    }
    gpu::unpack(view.mutable_view(), stage.data.get());
  }
}

}  // namespace cohort::detail::rpc

namespace cohort::detail {

rpc::Part listed_rows(const ConstView& indices) {
  if (!is_integer(indices.dtype())) {
    fail("rows: the indices are {}, but must be integers", to_string(indices.dtype()));
  }
  rpc::Part part{.kind = rpc::Part::Kind::rows, .index_shape = indices.shape()};
  part.indices.resize(static_cast<std::size_t>(indices.numel()));
  gpu::copy(View(part.indices.data(), indices.shape()), indices);
  return part;
}

}  // namespace cohort::detail
