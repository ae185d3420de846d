#include "libtorch/data_parallel/twin.hpp"

#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <numeric>

#include <cohort/libtorch/tensor.hpp>

#include "core/array/copy.hpp"
#include "core/error/report.hpp"
#include "data_parallel/reducer_state.hpp"
#include "gpu/gpu.hpp"
#include "libtorch/data_parallel/backward.hpp"
#include "tensor/access.hpp"

namespace cohort::detail {
namespace {

Tensor tensor_over(const at::Tensor& tensor, const Layout& layout,
                   Storage::Ownership ownership = Storage::Ownership::borrowed) {
  const std::shared_ptr<std::byte> data(std::make_shared<c10::Storage>(tensor.storage()),
                                        static_cast<std::byte*>(tensor.data_ptr()));
  const Block block{data, static_cast<std::size_t>(byte_range(layout).high),
                    tensor.is_cpu() ? Device::cpu : Device::cuda};
  return {std::make_shared<Storage>(block, ownership), layout};
}

/// A tensor of the same form as `model` at `address`, which keeps `owner` alive.
at::Tensor tensor_at(const void* address, const at::Tensor& model, const Block& owner) {
  if (!model.is_cpu()) gpu::record_use(owner, libtorch::current_stream(model.device()));
  return at::for_blob(const_cast<void*>(address), model.sizes())
      .strides(model.strides())
      .deleter([owner](void* /*address*/) {})
      .options(model.options())
      .target_device(model.device())
      .make_tensor();
}

at::ScalarType wide_type_of(const at::Tensor& tensor) {
  return c10::promoteTypes(tensor.scalar_type(), at::kFloat);
}

bool needs_staging(const at::Tensor& parameter) {
  return wide_type_of(parameter) != parameter.scalar_type() ||
         !parameter.is_non_overlapping_and_dense();
}

bool lies_like(const at::Tensor& tensor, const at::Tensor& model) {
  if (tensor.layout() != at::kStrided || tensor.scalar_type() != model.scalar_type() ||
      tensor.sizes() != model.sizes() || tensor.is_conj() || tensor.is_neg() ||
      tensor._is_zerotensor()) {
    return false;
  }
  return tensor.strides() == model.strides() || (tensor.is_contiguous() && model.is_contiguous());
}

/// Gives all who hold this tensor's storage a copy, so that its memory can be used again.
void vacate(const at::Tensor& tensor) {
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

/// Takes the program's edits into `fine`, and keeps the extra precision of the other elements.
/// Versions would not do: optimizers and clipping write through `data()`, which has its own.
void absorb(const at::Tensor& fine, const at::Tensor& coarse) {
  fine.copy_(at::where(fine.to(coarse.scalar_type()).eq(coarse), fine, coarse));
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

Twin::Twin(std::string name, at::Tensor parameter, bool shares_storage)
    : name_(std::move(name)),
      parameter_(std::move(parameter)),
      options_(parameter_.options()),
      sizes_(parameter_.sizes().vec()),
      strides_(parameter_.strides().vec()),
      shares_storage_(shares_storage),
      can_train_(parameter_.requires_grad() || !needs_staging(parameter_)),
      values_(parameter_),
      order_(sizes_.size()),
      tensor_(Tensor::empty({0}).set_requires_grad(false)) {
  layout_ = libtorch::view_of(parameter_);  // Refuses other devices and dtypes.
  if (can_train_ && needs_staging(parameter_))
    values_ = at::empty(sizes_, options_.dtype(wide_type_of(parameter_)));
  std::iota(order_.begin(), order_.end(), 0);
  if (!values_.is_contiguous()) {
    std::ranges::stable_sort(order_, std::greater(),
                             [&](std::int64_t dim) { return values_.stride(dim); });
  }
  if (can_train_) {
    Shape shape;
    for (const std::int64_t dim : order_) shape.push_back(sizes_[dim]);
    if (values_.is_complex()) shape.push_back(2);
    const bool is_double = c10::toRealValueType(values_.scalar_type()) == at::kDouble;
    layout_ = Layout(is_double ? DType::float64 : DType::float32, shape);
  }
  bind();
}

void Twin::register_in(const nn::Module& module, std::string_view name) const {
  // A module takes only what can be trained, and unfreezes it.
  TensorAccess::data(tensor_).layout = Layout();
  module.register_parameter(name, tensor_).set_requires_grad(trainable_);
  TensorAccess::data(tensor_).layout = layout_;
}

void Twin::bind() {
  // Moving a part of a storage would cut it off from the rest.
  const bool can_move =
      is_staged() || (!shares_storage_ && values_.storage().nbytes() == values_.nbytes());
  TensorData& data = TensorAccess::data(tensor_);
  data.storage = tensor_over(values_, layout_,
                             can_move ? Storage::Ownership::owned : Storage::Ownership::borrowed)
                     .storage();
  data.layout = layout_;
  address_ = values_.const_data_ptr();
}

/// The optimizer goes on updating the storage that it has, so the new values must go there. The
/// program may have kept the old ones, to put them back later.
void Twin::take_back() {
  Storage& storage = *tensor_.storage();
  if (moved_.defined()) {
    if (moved_.storage().use_count() > 1) vacate(moved_);
  } else if (storage.is_borrowed()) {
    fail<StateError>(
        "ShardedOptimizer: parameter '{}' was part of a larger storage, and has been given other "
        "memory. Load the model before making the optimizer",
        name_);
  } else {
    storage.relocate(default_allocator(tensor_.device()).allocate(storage.block().size));
    address_ = storage.block().data.get();
    join_streams(parameter_);
  }
  moved_ = tensor_at(address_, parameter_, storage.block());
  moved_.copy_(parameter_);
  parameter_.set_data(moved_);
}

void Twin::require_same_form() const {
  if (parameter_.dtype() == options_.dtype() && parameter_.device() == options_.device() &&
      parameter_.sizes() == sizes_ && parameter_.strides() == strides_) {
    return;
  }
  fail<StateError>(
      "DistributedDataParallel: parameter '{}' has become {} since the model was wrapped. Move, "
      "convert or load the model first, or wrap it again",
      name_, describe_form(parameter_));
}

void Twin::read_values() {
  require_same_form();
  if (parameter_.requires_grad() != trainable_) {
    if (!can_train_) {
      fail<StateError>(
          "DistributedDataParallel: parameter '{}' is {} and was frozen when the model was "
          "wrapped, so it cannot be unfrozen. Wrap it trainable, and freeze it afterwards",
          name_, describe_form(parameter_));
    }
    trainable_ = !trainable_;
    tensor_.set_requires_grad(trainable_);
  }
  if (is_staged() && is_sharded()) {
    absorb(values_, parameter_);
  } else if (is_staged()) {
    values_.copy_(parameter_);
  } else if (parameter_.const_data_ptr() != address_) {
    // The program has given it other memory, as `torch::load` does.
    is_sharded() ? take_back() : bind();
  }
  tensor_.storage()->bump_version();  // Not every write raises LibTorch's, so assume one.
  version_ = tensor_.storage()->version();
}

void Twin::write_values() {
  const Block& block = tensor_.storage()->block();
  if (block.data.get() != address_) {
    // Views of the parameter, and graphs that have saved it, hold this storage and so follow.
    values_.storage().set_data_ptr_noswap({block.data.get(), new Block(block),
                                           [](void* owner) { delete static_cast<Block*>(owner); },
                                           values_.device()});
    address_ = block.data.get();
    moved_ = values_.tensor_data();
    if (!values_.is_cpu()) gpu::record_use(block, libtorch::current_stream(values_.device()));
  }
  if (const std::uint64_t version = tensor_.storage()->version(); version != version_) {
    version_ = version;
    if (is_staged()) {
      parameter_.copy_(values_);
    } else {
      parameter_.unsafeGetTensorImpl()->bump_version();
    }
  }
  if (tensor_.requires_grad() != trainable_) {
    trainable_ = !trainable_;
    parameter_.set_requires_grad(trainable_);
  }
}

Gradient Twin::convert(const at::Tensor& gradient) const {
  if (lies_like(gradient, values_)) return {tensor_over(gradient, layout_)};
  if (gradient.is_sparse() && gradient.sparse_dim() == 1 && values_.is_contiguous() &&
      !values_.is_complex()) {
    const at::Tensor merged = gradient.to(values_.scalar_type()).coalesce();
    return {libtorch::to_cohort(merged._values().contiguous()),
            libtorch::to_cohort(merged._indices()[0].contiguous())};
  }
  const at::Tensor dense = gradient.layout() == at::kStrided ? gradient : gradient.to_dense();
  return {tensor_over(at::empty_like(values_).copy_(dense), layout_)};
}

bool Twin::is_sealed(const at::Tensor& gradient) const {
  if (!sealed_.defined()) return false;
  if (!sealed_.has_storage()) return gradient.is_same(sealed_);
  // `is_alias_of` would ask for the pointer, which throws.
  return gradient.has_storage() &&
         gradient.storage().unsafeGetStorageImpl() == sealed_.storage().unsafeGetStorageImpl();
}

bool Twin::is_published(const at::Tensor& gradient) const {
  if (!view_.defined() || !gradient.has_storage() || gradient.layout() != at::kStrided)
    return false;
  if (is_staged()) return staged_.defined() && gradient.is_set_to(staged_);
  return lies_like(gradient, values_) && gradient.const_data_ptr() == view_address_;
}

/// Leaves any published gradient that the program has kept as its own, since the bucket is reused.
void Twin::withdraw() {
  staged_.reset();
  if (!view_.defined()) return;
  const bool is_intact = view_.const_data_ptr() == view_address_ && lies_like(view_, values_);
  if (is_intact && view_.use_count() == 1 && view_.storage().use_count() == 1) return;
  if (is_intact) vacate(view_);
  view_.reset();
}

void Twin::read_gradient() {
  if (!can_train_) return;
  const at::Tensor& gradient = parameter_.grad();
  if (gradient.defined() && is_sealed(gradient)) return;
  if (gradient.defined() && is_published(gradient)) {
    const bool written = gradient._version() != gradient_version_;
    if (const Tensor held = gradient_of(tensor_).values; written && held.defined())
      held.storage()->bump_version();
    gradient_version_ = gradient._version();
    if (is_staged() && written) view_.copy_(gradient);
    if (is_staged() && !written) absorb(view_, gradient);
    return;
  }
  // LibTorch's `mutable_grad()` takes anything.
  if (gradient.defined() &&
      (gradient.sizes() != sizes_ || gradient.device() != options_.device())) {
    fail<StateError>(
        "DistributedDataParallel: parameter '{}' is {}, but was given a gradient that is {}", name_,
        describe_form(parameter_), describe_form(gradient));
  }
  // A copy, since this may be a view of a place in the buckets that is about to be overwritten.
  set_gradient(tensor_, gradient.defined() ? convert(gradient.clone()) : Gradient{});
  withdraw();
}

void Twin::write_gradient(const ReducerState& reducer) {
  if (!can_train_) return;
  const Gradient gradient = gradient_of(tensor_);
  at::Tensor& published = parameter_.mutable_grad();
  if (!gradient.defined() || gradient.is_sparse()) {
    published = gradient.defined() ? sparse_tensor(gradient, parameter_) : at::Tensor();
    return withdraw();
  }

  const Block& buckets = reducer.memory();
  const auto* const address = static_cast<const std::byte*>(gradient.values.view().data());
  const bool in_buckets = !std::less()(address, buckets.data.get()) &&
                          std::less()(address, buckets.data.get() + buckets.size);
  if (in_buckets && reducer.spread() != Spread::whole) {
    if (!sealed_.defined()) {
      sealed_ = tensor_at(nullptr, parameter_, {});
      seal(sealed_, *sealed_.storage().unsafeGetStorageImpl(),
           fmt::format("the gradient of '{}' is sharded, so no rank holds all of it. Use the "
                       "ShardedOptimizer's step(), zero_grad() and clip_grad_norm(), or call its "
                       "gather_gradients() first",
                       name_));
    }
    published = sealed_;
    return withdraw();
  }

  if (!view_.defined() || address != view_address_) {
    // The reducer takes a second owner of one gradient's place for a program that has kept it.
    view_ = tensor_at(address, values_, in_buckets ? buckets : gradient.values.storage()->block());
    view_address_ = address;
  }
  if (is_staged()) {
    if (!staged_.defined()) staged_ = at::empty_like(parameter_);
    published = staged_.copy_(view_);
  } else {
    published = view_;
    published.unsafeGetTensorImpl()->bump_version();
  }
  gradient_version_ = published._version();
}

}  // namespace cohort::detail
