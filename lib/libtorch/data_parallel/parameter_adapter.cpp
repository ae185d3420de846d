#include "libtorch/data_parallel/parameter_adapter.hpp"

#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/where.h>
#include <c10/core/GradMode.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <cassert>
#include <numeric>

#include <cohort/libtorch/tensor.hpp>

#include "core/array/copy.hpp"
#include "core/array/dispatch.hpp"
#include "core/error/report.hpp"
#include "data_parallel/reducer/reducer_state.hpp"
#include "gpu/gpu.hpp"
#include "tensor/access.hpp"

namespace cohort::detail::libtorch {
namespace {

Tensor tensor_over(const at::Tensor& tensor, const Layout& layout,
                   Storage::Ownership ownership = Storage::Ownership::borrowed) {
  const std::shared_ptr<std::byte> data(std::make_shared<c10::Storage>(tensor.storage()),
                                        static_cast<std::byte*>(tensor.data_ptr()));
  const Block block{data, static_cast<std::size_t>(byte_range(layout).high),
                    tensor.is_cpu() ? Device::cpu : Device::cuda};
  return {std::make_shared<Storage>(block, ownership), layout};
}

at::ScalarType wide_type_of(const at::Tensor& tensor) {
  return c10::promoteTypes(tensor.scalar_type(), at::kFloat);
}

/// Gives all who hold this tensor's storage a copy, so that its memory can be used again.
void copy_out(const at::Tensor& tensor) {
  const at::Tensor copy = tensor.clone();
  tensor.storage().set_data_ptr_noswap(std::move(copy.storage().mutable_data_ptr()));
}

/// Makes any use of the elements throw. Early releases can do that to a tensor, but not a storage.
template <class StorageImpl>
void seal(const at::Tensor& tensor, StorageImpl& storage, const std::string& why) {
  if constexpr (requires { storage.release_data_and_set_meta_custom_data_ptr_error_msg_(why); }) {
    storage.release_data_and_set_meta_custom_data_ptr_error_msg_(why);
  } else {
    tensor.unsafeGetTensorImpl()->release_storage_and_set_meta_custom_data_ptr_error_msg_(why);
  }
}

/// Copies the program's edits of `rounded` into `exact`, whose other elements keep their precision.
/// It compares the values, because optimizers and clipping write through `data()`, which has a
/// version counter of its own.
void merge_edits(const at::Tensor& exact, const at::Tensor& rounded) {
  const c10::NoGradGuard no_grad;
  exact.copy_(at::where(exact.to(rounded.scalar_type()).eq(rounded), exact, rounded));
}

at::Tensor sparse_tensor(const Gradient& gradient, const at::Tensor& parameter) {
  at::Tensor rows = libtorch::to_torch(gradient.rows).unsqueeze(0);
  // A GPU's rows may end in -1, whose values are zero.
  const bool padded = !rows.is_cpu();
  if (padded) rows = rows.clamp_min(0);
  const at::Tensor values = libtorch::to_torch(gradient.values).to(parameter.scalar_type());
  return at::_sparse_coo_tensor_unsafe(rows, values, parameter.sizes(),
                                       parameter.options().layout(at::kSparse), !padded);
}

}  // namespace

std::string describe_form(const at::Tensor& tensor) {
  std::string form = c10::str(tensor.scalar_type(), tensor.sizes());
  if (tensor.layout() != at::kStrided) return c10::str(form, " with layout ", tensor.layout());
  if (!tensor.is_contiguous()) form += c10::str(" with strides ", tensor.strides());
  return tensor.is_cpu() ? form : form + " on a GPU";
}

void sync_streams(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return;
  const Stream theirs = libtorch::current_stream(tensor.device());
  gpu::order(theirs, cuda::current_stream());
  gpu::order(cuda::current_stream(), theirs);
}

TorchParameter::TorchParameter(std::string name, at::Tensor parameter, const Traits& traits)
    : data_parallel::ParameterAdapter(std::move(name), Tensor::empty({0})),
      parameter_(std::move(parameter)),
      traits_(traits),
      options_(parameter_.options()),
      sizes_(parameter_.sizes().vec()),
      strides_(parameter_.strides().vec()),
      order_(sizes_.size()),
      packed_strides_(strides_),
      exact_(parameter_) {
  std::iota(order_.begin(), order_.end(), 0);
  if (!parameter_.is_non_overlapping_and_dense()) {
    std::ranges::copy(c10::contiguous_strides(sizes_), packed_strides_.begin());
  } else if (!parameter_.is_contiguous()) {
    std::ranges::stable_sort(order_, std::greater(), [&](auto dim) { return strides_[dim]; });
  }
  bind_values();
}

Layout TorchParameter::packed_layout(at::ScalarType type) const {
  Shape shape;
  for (const std::int64_t dim : order_) shape.push_back(sizes_[dim]);
  if (c10::isComplexType(type)) shape.push_back(2);
  return {libtorch::to_cohort(c10::toRealValueType(type)), shape};
}

bool TorchParameter::is_packed(const at::Tensor& tensor, at::ScalarType type) const {
  if (tensor.layout() != at::kStrided || tensor.scalar_type() != type || tensor.sizes() != sizes_ ||
      tensor.is_conj() || tensor.is_neg() || tensor._is_zerotensor()) {
    return false;
  }
  return tensor.strides() == packed_strides_ ||
         (tensor.is_contiguous() && std::ranges::is_sorted(order_));
}

/// The result keeps `owner` alive.
at::Tensor TorchParameter::packed_at(const void* address, at::ScalarType type,
                                     const Block& owner) const {
  if (!parameter_.is_cpu()) gpu::record_use(owner, libtorch::current_stream(options_.device()));
  return at::for_blob(const_cast<void*>(address), sizes_)
      .strides(packed_strides_)
      .deleter([owner](void* /*address*/) {})
      .options(options_.dtype(type))
      .target_device(options_.device())
      .make_tensor();
}

// The values

void TorchParameter::bind_values() {
  const bool is_dense = exact_.is_non_overlapping_and_dense();
  const Layout layout =
      is_dense ? packed_layout(exact_.scalar_type())
               : Layout(libtorch::view_of(exact_.is_complex() ? at::view_as_real(exact_) : exact_));
  // Moving a part of a storage would cut it off from the rest.
  const bool can_move = has_master_copy() || (is_dense && !traits_.shares_storage &&
                                              exact_.storage().nbytes() == exact_.nbytes());
  const auto ownership = can_move ? Storage::Ownership::owned : Storage::Ownership::borrowed;
  TensorData& data = tensor::TensorAccess::data(values());
  data.storage = tensor_over(exact_, layout, ownership).storage();
  data.layout = layout;
  address_ = exact_.const_data_ptr();
  version_ = data.storage->version();
}

bool TorchParameter::needs_master_copy() const {
  return !is_real(values().dtype()) || !exact_.is_non_overlapping_and_dense();
}

void TorchParameter::make_master_copy() {
  assert(!has_master_copy());
  const c10::NoGradGuard no_grad;
  // Row-major whatever the parameter's format, since checkpoints hold its slices in that order.
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::copy(c10::contiguous_strides(sizes_), packed_strides_.begin());
  exact_ = at::empty_strided(sizes_, packed_strides_, options_.dtype(wide_type_of(parameter_)));
  exact_.copy_(parameter_);
  sync_streams(parameter_);
  bind_values();
}

void TorchParameter::require_same_form() const {
  if (parameter_.dtype() == options_.dtype() && parameter_.device() == options_.device() &&
      parameter_.sizes() == sizes_ && parameter_.strides() == strides_) {
    return;
  }
  fail<StateError>(
      "DistributedDataParallel: parameter '{}' has become {} since the model was wrapped. Move, "
      "convert or load the model first, or wrap it again",
      name(), describe_form(parameter_));
}

/// The optimizer goes on updating the storage that it has, so the new values must go there. The
/// program may have kept the old ones, to put them back later.
void TorchParameter::restore_sharded_storage() {
  const c10::NoGradGuard no_grad;
  Storage& storage = *values().storage();
  if (moved_.defined()) {
    if (moved_.storage().use_count() > 1) copy_out(moved_);
  } else if (storage.is_borrowed()) {
    fail<StateError>(
        "ShardedOptimizer: parameter '{}' was part of a larger storage, and has been given other "
        "memory. Load the model before making the optimizer",
        name());
  } else {
    storage.relocate(default_allocator(values().device()).allocate(storage.block().size));
    address_ = storage.block().data.get();
    sync_streams(parameter_);
  }
  moved_ = packed_at(address_, parameter_.scalar_type(), storage.block());
  moved_.copy_(parameter_);
  parameter_.set_data(moved_);
}

void TorchParameter::refresh_values() {
  require_same_form();
  sync_streams(parameter_);
  if (has_master_copy()) {
    merge_edits(exact_, parameter_);
  } else if (parameter_.const_data_ptr() != address_) {
    // The program has given the parameter other memory, as `torch::load` does.
    is_sharded_ || moved_.defined() ? restore_sharded_storage() : bind_values();
  }
  values().storage()->bump_version();  // Not every write raises LibTorch's, so assume one.
  version_ = values().storage()->version();
  sync_streams(parameter_);
}

void TorchParameter::commit_values() {
  const Storage& storage = *values().storage();
  const Block& block = storage.block();
  sync_streams(parameter_);
  if (block.data.get() != address_) {
    // Views of the parameter, and graphs that have saved it, hold this storage and so follow.
    exact_.storage().set_data_ptr_noswap({block.data.get(), new Block(block),
                                          [](void* owner) { delete static_cast<Block*>(owner); },
                                          exact_.device()});
    address_ = block.data.get();
    moved_ = exact_.tensor_data();
    if (!exact_.is_cpu()) gpu::record_use(block, libtorch::current_stream(exact_.device()));
  }
  if (std::exchange(version_, storage.version()) == storage.version()) return;
  if (!has_master_copy()) return parameter_.unsafeGetTensorImpl()->bump_version();
  const c10::NoGradGuard no_grad;
  parameter_.copy_(exact_);
  sync_streams(parameter_);
}

// The gradient

void TorchParameter::refresh() {
  refresh_values();
  if (!index() && !is_sharded_) return;
  refresh_gradient();
  sync_streams(parameter_);
}

Gradient TorchParameter::convert(const at::Tensor& gradient) const {
  const at::ScalarType type = exact_.scalar_type();
  const auto over = [&](const at::Tensor& packed) {
    return tensor_over(packed, Layout(values().dtype(), values().shape()));
  };
  if (is_packed(gradient, type)) return {over(gradient)};
  const c10::NoGradGuard no_grad;
  if (gradient.is_sparse() && gradient.sparse_dim() == 1 && std::ranges::is_sorted(order_) &&
      !parameter_.is_complex()) {
    const at::Tensor merged = gradient.to(wide_type_of(parameter_)).coalesce();
    return {libtorch::to_cohort(merged._values().contiguous()),
            libtorch::to_cohort(merged._indices()[0].contiguous())};
  }
  const at::Tensor dense = gradient.layout() == at::kStrided ? gradient : gradient.to_dense();
  return {over(at::empty_strided(sizes_, packed_strides_, options_.dtype(type)).copy_(dense))};
}

bool TorchParameter::is_sealed(const at::Tensor& gradient) const {
  if (!sealed_.defined()) return false;
  if (!sealed_.has_storage()) return gradient.is_same(sealed_);
  // `is_alias_of` would ask for the pointer, which throws.
  return gradient.has_storage() &&
         gradient.storage().unsafeGetStorageImpl() == sealed_.storage().unsafeGetStorageImpl();
}

bool TorchParameter::is_published(const at::Tensor& gradient) const {
  if (!gradient_.defined() || !view_.defined() || !gradient.has_storage() ||
      gradient.layout() != at::kStrided) {
    return false;
  }
  if (rounded_.defined()) return gradient.is_set_to(rounded_);
  return is_packed(gradient, exact_.scalar_type()) && gradient.const_data_ptr() == view_address_;
}

void TorchParameter::refresh_gradient() {
  const at::Tensor& gradient = parameter_.grad();
  if (gradient.defined() && is_sealed(gradient)) return;
  if (gradient.defined() && is_published(gradient)) {
    const bool written =
        std::exchange(published_version_, gradient._version()) != gradient._version();
    if (written) gradient_.values.storage()->bump_version();
    if (rounded_.defined()) written ? void(view_.copy_(gradient)) : merge_edits(view_, gradient);
    return;
  }
  // LibTorch's `mutable_grad()` takes anything.
  if (gradient.defined() &&
      (gradient.sizes() != sizes_ || gradient.device() != options_.device())) {
    fail<StateError>(
        "DistributedDataParallel: parameter '{}' is {}, but was given a gradient that is {}",
        name(), describe_form(parameter_), describe_form(gradient));
  }
  // A copy, since this may be a view of a place in the buckets that is about to be overwritten.
  gradient_ = gradient.defined() ? convert(gradient.detach().clone()) : Gradient{};
  release_view();
}

/// A published gradient that the program has kept gets memory of its own, since buckets are reused.
void TorchParameter::release_view() {
  rounded_.reset();
  if (!view_.defined()) return;
  const bool is_intact =
      view_.const_data_ptr() == view_address_ && is_packed(view_, view_.scalar_type());
  if (is_intact && view_.use_count() == 1 && view_.storage().use_count() == 1) return;
  if (is_intact) copy_out(view_);
  view_.reset();
}

void TorchParameter::set_gradient(const Gradient& gradient) {
  sync_streams(parameter_);
  if (gradient.defined() && !gradient.is_sparse())
    return publish(gradient.values, gradient.values.storage()->block());
  gradient_ = gradient;
  parameter_.mutable_grad() =
      gradient.defined() ? sparse_tensor(gradient, parameter_) : at::Tensor();
  release_view();
  sync_streams(parameter_);
}

void TorchParameter::set_bucket_gradient(const Tensor& gradient,
                                         const data_parallel::ReducerState& reducer) {
  sync_streams(parameter_);
  // The view holds all the buckets: a second owner of this gradient's own block would make the
  // reducer think that the program has kept the gradient.
  if (reducer.placement() == data_parallel::GradientPlacement::replicated)
    return publish(gradient, reducer.memory());
  if (!sealed_.defined()) {
    sealed_ = packed_at(nullptr, parameter_.scalar_type(), {});
    seal(sealed_, *sealed_.storage().unsafeGetStorageImpl(),
         fmt::format("the gradient of '{}' is sharded, so no rank holds all of it. Use the "
                     "ShardedOptimizer's step(), zero_grad() and clip_grad_norm(), or call its "
                     "gather_gradients() first",
                     name()));
  }
  gradient_ = {gradient};
  parameter_.mutable_grad() = sealed_;
  release_view();
}

void TorchParameter::publish(const Tensor& gradient, const Block& owner) {
  const at::ScalarType type =
      is_real(gradient.dtype()) ? wide_type_of(parameter_) : parameter_.scalar_type();
  const void* const address = gradient.view().data();
  at::Tensor& published = parameter_.mutable_grad();
  if (!view_.defined() || address != view_address_ || view_.scalar_type() != type) {
    published.reset();
    release_view();
    view_ = packed_at(address, type, owner);
    view_address_ = address;
  }
  gradient_ = {gradient};
  if (type == parameter_.scalar_type()) {
    published = view_;
    published.unsafeGetTensorImpl()->bump_version();
  } else {
    if (!rounded_.defined()) rounded_ = at::empty_strided(sizes_, packed_strides_, options_);
    published = rounded_.copy_(view_);
    sync_streams(parameter_);
  }
  published_version_ = published._version();
}

}  // namespace cohort::detail::libtorch
