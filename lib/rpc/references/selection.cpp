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

/// Some bytes of a packed array, on its device and stream.
template <class Void>
BasicView<Void> run_of(const BasicView<Void>& packed, std::size_t offset, std::size_t bytes) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  return {static_cast<Byte*>(packed.data()) + offset, Layout(DType::uint8, {bytes}),
          packed.device(), packed.stream()};
}

// Work on a GPU first waits for the default stream, which a `WriteLock` has ordered after its
// holder's writes. The work has ended before the lock is released.

Tensor copy_out_on_device(const Tensor& tensor, const Selection& selection) {
  gpu::order({}, cuda::current_stream());
  const Tensor packed = tensor.is_contiguous() ? tensor : tensor.clone();
  Tensor result = Tensor::empty(selection.layout().shape(), tensor.dtype(), tensor.device());
  const ConstView from = packed.view();
  const View to = result.mutable_view();
  const std::size_t bytes = selection.run_bytes();
  std::vector<gpu::ArrayCopy> runs;
  for (std::size_t run = 0; run < selection.run_count(); ++run) {
    runs.push_back({run_of(to, run * bytes, bytes), run_of(from, selection.offset(run), bytes)});
    if (runs.size() == 1024) gpu::copy_all(to.stream(), std::exchange(runs, {}));
  }
  gpu::copy_all(to.stream(), runs);
  cuda::synchronize();
  return result;
}

}  // namespace

Selection::Selection(const char* operation, const ValueInfo& tensor, const rpc::Part& part)
    : layout_(part.kind == Kind::whole ? Layout(tensor.dtype, tensor.shape) : Layout()) {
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
  if (tensor.device() != Device::cpu) return copy_out_on_device(tensor, selection);
  const Tensor packed = tensor.is_contiguous() ? tensor : tensor.clone();
  const ConstView from = packed.view();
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
  if (!on_host) gpu::order({}, cuda::current_stream());
  const Tensor packed = tensor.is_contiguous() ? tensor : tensor.clone();
  if (on_host) packed.storage()->bump_version();
  on_host ? apply(bytes_in(packed)) : apply_on_device(packed.mutable_view());
  if (!packed.is(tensor)) tensor.copy_from(packed);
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
void PreparedUpdate::apply_on_device(const View& packed) {
  const Block stage = host_pool().allocate(selection_.run_bytes());
  for (std::size_t run = 0; run < selection_.run_count(); ++run) {
    const View place = run_of(packed, selection_.offset(run), selection_.run_bytes());
    if (reduction_ || old_bytes_ != nullptr) gpu::pack(stage.data.get(), place);
    apply_run(run, stage.data.get());
    gpu::unpack(place, stage.data.get());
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
