#include <cohort/libtorch/tensor.hpp>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include <ATen/ops/from_blob.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "core/array/copy.hpp"
#include "core/array/view_access.hpp"
#include "core/error/report.hpp"
#include "core/memory/relocation.hpp"
#include "gpu/gpu.hpp"
#include "libtorch/fibers.hpp"
#include "libtorch/named_tensor.hpp"
#include "libtorch/unrecorded_write.hpp"
#include "libtorch/versions.hpp"

namespace cohort::detail::libtorch {
namespace {

namespace gpu = detail::gpu;

/// In the order of `DType`.
constexpr std::array<c10::ScalarType, detail::dtype_count> scalar_types{
    at::kBool,     at::kChar,   at::kByte,   at::kShort,        at::kUInt16,
    at::kInt,      at::kUInt32, at::kLong,   at::kUInt64,       at::kHalf,
    at::kBFloat16, at::kFloat,  at::kDouble, at::kComplexFloat, at::kComplexDouble};

Layout layout_of(const at::Tensor& tensor) {
  if (!tensor.defined()) {
    fail("the torch::Tensor is undefined: it is default-constructed, or a gradient that is absent");
  }
  if (tensor.is_nested()) fail("the torch::Tensor is nested; pass its parts, from unbind()");
  if (tensor.layout() != c10::kStrided) {
    fail("the torch::Tensor has the layout {}; pass to_dense(), or send it as an object",
         c10::str(tensor.layout()));
  }
  if (tensor.is_conj()) fail("the torch::Tensor is a conjugate view; pass resolve_conj()");
  if (tensor.is_neg()) fail("the torch::Tensor is a negative view; pass resolve_neg()");
  if (!tensor.has_storage() || tensor._is_zerotensor()) {
    fail("the torch::Tensor has no memory of its own; pass clone()");
  }
  return {to_cohort(tensor.scalar_type()), tensor.sizes(), tensor.strides()};
}

/// It holds the storage and not the tensor, which `set_data` could point elsewhere.
std::shared_ptr<const void> owner_of(const at::Tensor& tensor) {
  return std::make_shared<c10::Storage>(tensor.storage());
}

template <class ViewType>
Argument<ViewType> argument_of(const at::Tensor& tensor) {
  try {
    Argument<ViewType> argument{as_view(tensor), owner_of(tensor), nullptr};
    argument.template attach<at::Tensor, is_recorded, note_unrecorded_write>(tensor);
    return argument;
  } catch (...) {
    return {{}, nullptr, std::current_exception()};
  }
}

/// Points a LibTorch storage, and so all its views, to wherever Cohort's storage moves.
class StorageFollower final : public detail::RelocationFollower {
 public:
  explicit StorageFollower(const ConstView& view)
      : RelocationFollower(detail::ViewAccess::link(view).storage),
        offset_(reinterpret_cast<std::uintptr_t>(view.data()) -
                detail::ViewAccess::link(view).base),
        device_(view.device()) {}

  void attach(const at::Tensor& tensor) { storage_ = tensor.storage().getWeakStorageImpl(); }

  void follow(const Block& place) override {
    const c10::intrusive_ptr<c10::StorageImpl> storage = storage_->lock();
    if (!storage) return;
    if (place.device != device_) {
      fail<StateError>(
          "relocate: a result of to_torch shares the memory, and cannot leave {}; drop it first",
          to_string(device_));
    }
    blocks_.push_back(place.data);
    c10::DataPtr& old = storage->mutable_data_ptr();
    const c10::DeleterFnPtr deleter = old.get_deleter();
    storage->set_data_ptr_noswap(
        {place.data.get() + offset_, old.release_context(), deleter, old.device()});
  }

 private:
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> storage_;
  std::uintptr_t offset_;
  Device device_;
  /// Every block that the storage has moved to, since `to_cohort` may have passed on a pointer into
  /// any of them.
  std::vector<std::shared_ptr<std::byte>> blocks_;
};

at::Tensor over(const ConstView& view, std::shared_ptr<const void> owner) {
  Strides strides = view.strides();
  for (int dim = 0; dim < view.ndim(); ++dim) {
    if (strides[dim] >= 0) continue;
    if (view.shape()[dim] > 1 && view.numel() > 0) {
      fail("to_torch: LibTorch has no negative strides, and these are {}; pass a clone()",
           to_string(view.strides()));
    }
    strides[dim] = 1;
  }
  if (view.data() == nullptr && view.numel() > 0) fail("to_torch: the pointer is null");
  const c10::Device device = to_torch(view.device());
  if (device.is_cuda()) gpu::order(view.stream(), current_stream(device));
  const auto follower = detail::ViewAccess::link(view).storage != 0
                            ? std::make_shared<StorageFollower>(view)
                            : nullptr;
  at::Tensor shared = at::from_blob(
      const_cast<void*>(view.data()), c10::IntArrayRef(view.shape().begin(), view.shape().end()),
      c10::IntArrayRef(strides.begin(), strides.end()),
      [owner = std::move(owner), follower](void*) {},
      at::TensorOptions(to_torch(view.dtype())).device(device), device);
  if (follower) {
    follower->attach(shared);
    StorageFollower::enrol(follower);
  }
  return shared;
}

}  // namespace

ConstView view_of_named(const at::Tensor& tensor, std::string_view kind, std::string_view name) {
  try {
    return libtorch::view_of(tensor);
  } catch (const ArgumentError& error) {
    fail("{} '{}' cannot be used: {}", kind, name, error.what());
  }
}

}  // namespace cohort::detail::libtorch

namespace cohort::libtorch {

using namespace detail::libtorch;
using detail::fail;

DType to_cohort(c10::ScalarType type) {
  const auto* const found = std::ranges::find(scalar_types, type);
  if (found == scalar_types.end()) {
    fail("Cohort has no dtype for LibTorch's {}; convert the tensor, or view() it as integers",
         c10::toString(type));
  }
  return static_cast<DType>(found - scalar_types.begin());
}

c10::ScalarType to_torch(DType dtype) { return scalar_types.at(static_cast<std::size_t>(dtype)); }

Device to_cohort(c10::Device device) {
  if (device.is_cpu()) return Device::cpu;
  if (!device.is_cuda()) {
    fail("the torch::Tensor is on the device {}, but Cohort knows only cpu and cuda", device.str());
  }
  if (device.has_index()) {
    cuda::set_device(device.index());
    note_gpu(device);
  }
  return Device::cuda;
}

c10::Device to_torch(Device device) {
  if (device == Device::cpu) return c10::kCPU;
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(cuda::device())};
}

Stream current_stream(c10::Device device) {
  if (!device.is_cuda()) return {};
  return versions::native_stream(c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(device));
}

ConstView view_of(const at::Tensor& tensor) {
  const Layout layout = layout_of(tensor);
  const Device device = to_cohort(tensor.device());
  return {tensor.const_data_ptr(), layout, device, current_stream(tensor.device())};
}

View mutable_view_of(const at::Tensor& tensor) {
  const ConstView view = view_of(tensor);
  if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
  // Unlike `const_data_ptr`, this gives a copy-on-write tensor memory of its own.
  return {tensor.mutable_data_ptr(), view, view.device(), view.stream()};
}

Tensor to_cohort(const at::Tensor& tensor, const WrapOptions& options) {
  const ConstView view = view_of(tensor);
  if (view.device() != Device::cpu) gpu::order(view.stream(), cuda::current_stream());
  const Block block{{owner_of(tensor), static_cast<std::byte*>(tensor.mutable_data_ptr())},
                    static_cast<std::size_t>(cohort::detail::byte_range(view).high),
                    view.device()};
  using enum Storage::Ownership;
  return {std::make_shared<Storage>(block, options.copy_when_saved ? borrowed : borrowed_stable),
          view};
}

at::Tensor to_torch(const Tensor& tensor) {
  const Block& block = tensor.storage()->block();
  at::Tensor shared = over(tensor.view(), block.data);
  if (shared.is_cuda()) gpu::record_use(block, current_stream(shared.device()));
  return shared;
}

at::Tensor to_torch(const View& view) { return over(view, nullptr); }

}  // namespace cohort::libtorch

namespace cohort::detail {

template <>
template <>
Argument<View> Argument<View>::of(at::Tensor& array) {
  return libtorch::argument_of<View>(array);
}

template <>
template <>
Argument<View> Argument<View>::of(const at::Tensor& array) {
  return libtorch::argument_of<View>(array);
}

template <>
template <>
Argument<ConstView> Argument<ConstView>::of(at::Tensor& array) {
  return libtorch::argument_of<ConstView>(array);
}

template <>
template <>
Argument<ConstView> Argument<ConstView>::of(const at::Tensor& array) {
  return libtorch::argument_of<ConstView>(array);
}

}  // namespace cohort::detail
