#include "libtorch/data_parallel/model_adapter.hpp"

#include <algorithm>
#include <cassert>
#include <set>

#include <cohort/libtorch/tensor.hpp>

#include "core/array/copy.hpp"
#include "core/error/report.hpp"
#include "data_parallel/replica/replica.hpp"
#include "libtorch/data_parallel/module_access.hpp"
#include "libtorch/named_tensor.hpp"

namespace cohort::detail::libtorch {
namespace {

void require_strided(const char* kind, const std::string& name, const at::Tensor& tensor) {
  if (tensor.layout() == at::kStrided && !tensor.is_nested()) {
    if (!overlaps_itself(view_of_named(tensor, kind, name)) || !tensor.requires_grad()) return;
    fail("DistributedDataParallel: {} '{}' is {}, whose elements overlap; register a clone() of it",
         kind, name, describe_form(tensor));
  }
  fail(
      "DistributedDataParallel: {} '{}' is {}, but only strided tensors can be synchronised; make "
      "it dense, or keep it outside the module",
      kind, name, describe_form(tensor));
}

}  // namespace

TorchModel& TorchModel::of(const data_parallel::Replica& replica) {
  assert(dynamic_cast<TorchModel*>(&replica.model()) != nullptr);
  return static_cast<TorchModel&>(replica.model());
}

void TorchModel::attach(const std::shared_ptr<data_parallel::Replica>& replica) {
  hooks_ = std::make_shared<BackwardHooks>(replica);
  update();
  if (replica->group().size() > 1)
    dropout_.emplace(replica->group().rank(), replica->group().size());
}

TorchParameter* TorchModel::find(const at::Tensor& parameter) const {
  const auto found = adapters_.find(parameter.unsafeGetTensorImpl());
  return found == adapters_.end() ? nullptr : found->second.get();
}

void TorchModel::update() {
  const auto [parameters, buffers] = ModuleAccess::contents(module_);
  if (!std::ranges::equal(parameters, listed_, &at::Tensor::is_same)) list_parameters(parameters);
  if (!std::ranges::equal(buffers_, buffers, &Buffer::is)) list_buffers(buffers);
  if (!hooks_) return;
  for (const data_parallel::ParameterAdapter* parameter : parameters_)
    hooks_->watch(static_cast<const TorchParameter&>(*parameter));
}

void TorchModel::list_parameters(const std::vector<at::Tensor>& parameters) {
  const ModuleAccess::Names names = ModuleAccess::names(module_);
  std::map<const c10::StorageImpl*, std::set<const c10::TensorImpl*>> in_storage;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    require_strided("parameter", names.parameters[i], parameters[i]);
    in_storage[parameters[i].storage().unsafeGetStorageImpl()].insert(
        parameters[i].unsafeGetTensorImpl());
  }
  std::set<const c10::TensorImpl*> sparse;
  for (const at::Tensor& parameter : names.sparse) sparse.insert(parameter.unsafeGetTensorImpl());
  std::set<const c10::TensorImpl*> seen;
  parameters_.clear();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const at::Tensor& parameter = parameters[i];
    const c10::TensorImpl* const key = parameter.unsafeGetTensorImpl();
    if (!seen.insert(key).second) continue;
    if (!adapters_.contains(key)) {
      const TorchParameter::Traits traits{
          .shares_storage = in_storage[parameter.storage().unsafeGetStorageImpl()].size() > 1,
          .has_sparse_gradients = sparse.contains(key)};
      adapters_.emplace(key,
                        std::make_unique<TorchParameter>(names.parameters[i], parameter, traits));
      if (!parameter.is_cpu()) device_ = parameter.device();
    }
    parameters_.push_back(find(parameter));
  }
  listed_ = parameters;
}

bool TorchModel::Buffer::is(const at::Tensor& other) const {
  const ConstView view = alias.view();
  return tensor.is_same(other) && other.const_data_ptr() == view.data() &&
         std::ranges::equal(other.sizes(), view.shape()) &&
         std::ranges::equal(other.strides(), view.strides()) &&
         other.itemsize() == size_of(view.dtype());
}

void TorchModel::list_buffers(const std::vector<at::Tensor>& buffers) {
  const std::vector<std::string> names = ModuleAccess::names(module_).buffers;
  std::set<const c10::TensorImpl*> seen;
  std::vector<Buffer> present;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    require_strided("buffer", names[i], buffers[i]);
    present.push_back({names[i], buffers[i], libtorch::to_cohort(buffers[i]),
                       !seen.insert(buffers[i].unsafeGetTensorImpl()).second});
  }
  buffers_ = std::move(present);
}

std::vector<Tensor> TorchModel::buffers() const {
  std::vector<Tensor> all;
  for (const Buffer& buffer : buffers_) {
    if (!buffer.is_repeat) all.push_back(buffer.alias);
  }
  return all;
}

NamedTensors TorchModel::named_buffers() const {
  NamedTensors all;
  for (const Buffer& buffer : buffers_) {
    if (!buffer.is_repeat) all.push_back({buffer.name, buffer.alias});
  }
  return all;
}

void TorchModel::commit_buffers() {
  for (const Buffer& buffer : buffers_) sync_streams(buffer.tensor);
}

void TorchModel::await_failed_pass() {
  if (hooks_ && !device_.is_cpu()) hooks_->await_failed_pass();
}

}  // namespace cohort::detail::libtorch
