#include <cohort/tensor/tensor.hpp>

#include <numeric>

#include "core/array/copy.hpp"
#include "core/array/view_access.hpp"
#include "core/error/report.hpp"
#include "gpu/copy.hpp"
#include "gpu/gpu.hpp"
#include "gpu/kernel.hpp"
#include "tensor/access.hpp"
#include "tensor/scatter_kernels.hpp"

namespace cohort {

using detail::fail;

namespace {

/// The stream on which the caller is about to use a block.
Stream stream_for(const Block& block) {
  if (block.device == Device::cpu) return {};
  const Stream stream = cuda::current_stream();
  detail::gpu::record_use(block, stream);
  return stream;
}

void note_local_write(const Tensor& tensor, const char* operation) {
  detail::note_unrecorded_write(tensor, {operation, detail::UnrecordedWrite::Kind::local});
}

}  // namespace

Tensor::Tensor(std::shared_ptr<Storage> storage, const Layout& layout, std::int64_t offset) {
  if (!storage) fail("Tensor: the storage is null");
  const auto [low, high] = detail::byte_range(layout);
  const auto size = static_cast<std::int64_t>(storage->block().size);
  if (layout.numel() > 0 && (offset + low < 0 || offset + high > size)) {
    fail("Tensor: {} with strides {} at byte {} does not lie within a storage of {} bytes",
         to_string(layout), to_string(layout.strides()), offset, size);
  }
  data_ = std::make_shared<detail::TensorData>(
      detail::TensorData{std::move(storage), layout.numel() > 0 ? offset : 0, layout, nullptr});
  detail::tensor::mark_current(*data_);
}

Tensor Tensor::empty(const Shape& shape, DType dtype, Allocator& allocator) {
  const Layout layout(dtype, shape);
  return {std::make_shared<Storage>(allocator.allocate(layout.nbytes())), layout};
}

Tensor Tensor::zeros(const Shape& shape, DType dtype, Device device) {
  return full(shape, 0, dtype, device);
}

Tensor Tensor::ones(const Shape& shape, DType dtype, Device device) {
  return full(shape, 1, dtype, device);
}

Tensor Tensor::full(const Shape& shape, double value, DType dtype, Device device) {
  Tensor tensor = empty(shape, dtype, device);
  tensor.fill(value);
  return tensor;
}

Tensor Tensor::arange(std::int64_t count, DType dtype, Device device) {
  if (count < 0) fail("Tensor::arange: the count is {}, but cannot be negative", count);
  Tensor numbers = empty({count}, DType::int64, device);
  const View view = numbers.mutable_view();
  auto* first = static_cast<std::int64_t*>(view.data());
  if (device == Device::cpu) {
    std::iota(first, first + count, std::int64_t{0});
  } else {
    detail::gpu::for_each(view.stream(), count, kernels::Enumerate{first});
  }
  if (dtype == DType::int64) return numbers;
  Tensor converted = empty({count}, dtype, device);
  converted.copy_from(numbers);
  return converted;
}

Tensor Tensor::wrap(const View& view, const WrapOptions& options) {
  if (view.data() == nullptr && view.numel() > 0) fail("Tensor::wrap: the pointer is null");
  if (view.device() != Device::cpu) detail::gpu::order(view.stream(), cuda::current_stream());
  const auto [low, high] = detail::byte_range(view);
  const std::shared_ptr<std::byte> unowned(std::shared_ptr<void>(),
                                           static_cast<std::byte*>(view.data()) + low);
  const Block block{unowned, static_cast<std::size_t>(high - low), view.device()};
  const auto ownership =
      options.copy_when_saved ? Storage::Ownership::borrowed : Storage::Ownership::borrowed_stable;
  auto storage = std::make_shared<Storage>(block, ownership);
  detail::tensor::StorageAccess::set_lender(*storage, detail::ViewAccess::link(view));
  return {std::move(storage), view, -low};
}

Tensor Tensor::copy_of(const ConstView& values, const Shape& shape) {
  if (element_count(shape) != values.numel()) {
    fail("Tensor::from: {} values do not fill shape {}", values.numel(), to_string(shape));
  }
  Tensor tensor = empty(shape, values.dtype(), values.device());
  const View to = tensor.mutable_view();
  detail::gpu::copy({to.data(), Layout(values.dtype(), values.shape()), to.device(), to.stream()},
                    values);
  return tensor;
}

std::int64_t Tensor::size(int dim) const {
  if (dim < -ndim() || dim >= ndim()) {
    fail("size: shape {} has no dimension {}", to_string(shape()), dim);
  }
  return shape()[dim < 0 ? dim + ndim() : dim];
}

ConstView Tensor::view() const {
  const Block& block = storage()->block();
  return detail::ViewAccess::make<const void>(block.data.get() + data_->offset, data_->layout,
                                              block.device, stream_for(block),
                                              detail::tensor::StorageAccess::link(*storage()));
}

View Tensor::mutable_view() const {
  storage()->bump_version();
  const Block& block = storage()->block();
  return detail::ViewAccess::make<void>(block.data.get() + data_->offset, data_->layout,
                                        block.device, stream_for(block),
                                        detail::tensor::StorageAccess::link(*storage()));
}

void Tensor::read_into(const View& values) const {
  if (values.numel() != numel()) fail("item: {} is not a single value", to_string(layout()));
  detail::gpu::copy(View(values.data(), Layout(values.dtype(), shape())), view());
}

void Tensor::write_from(const ConstView& values) const {
  if (!detail::broadcasts_to(values.shape(), shape())) {
    fail("copy_from: shape {} does not broadcast to {}", to_string(values.shape()),
         to_string(shape()));
  }
  if (detail::overlaps_itself(layout())) {
    fail("copy_from: the destination's strides {} make its elements overlap",
         to_string(layout().strides()));
  }
  note_local_write(*this, "copy_from");
  if (detail::spans_overlap(view(), values)) {
    detail::gpu::copy(mutable_view(), from(values).view());
  } else {
    detail::gpu::copy(mutable_view(), values);
  }
}

void Tensor::fill(double value) const {
  note_local_write(*this, "fill");
  detail::gpu::fill(mutable_view(), value);
}

Tensor Tensor::clone() const { return from(*this); }

Tensor Tensor::detach() const { return {storage(), layout(), data_->offset}; }

void Tensor::throw_undefined() {
  fail<StateError>(
      "the tensor is undefined: it was default-constructed or moved from, or it is "
      "the gradient of a tensor that has none");
}

}  // namespace cohort
