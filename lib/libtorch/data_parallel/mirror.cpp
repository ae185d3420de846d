#include "libtorch/data_parallel/mirror.hpp"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <set>

#include <cohort/libtorch/tensor.hpp>

#include "autograd/graph.hpp"
#include "core/array/copy.hpp"
#include "core/error/report.hpp"
#include "data_parallel/replica.hpp"
#include "libtorch/named_tensor.hpp"

namespace cohort::detail {
namespace {

void require_strided(const char* kind, const std::string& name, const at::Tensor& tensor) {
  if (tensor.layout() == at::kStrided && !tensor.is_nested()) {
    if (!overlaps_itself(libtorch::view_of_named(tensor, kind, name)) || !tensor.requires_grad())
      return;
    fail("DistributedDataParallel: {} '{}' is {}, whose elements overlap; register a clone() of it",
         kind, name, describe_form(tensor));
  }
  fail(
      "DistributedDataParallel: {} '{}' is {}, but only strided tensors can be synchronised; make "
      "it dense, or keep it outside the module",
      kind, name, describe_form(tensor));
}

}  // namespace

TorchMirror::TorchMirror(libtorch::ModuleHandle model)
    : model_(std::move(model)), modules_{{"", nn::Module()}} {
  read_values();
}

std::shared_ptr<TorchMirror> TorchMirror::make_together(const Group& group, Name operation,
                                                        const libtorch::ModuleHandle& model) {
  const std::vector<at::Tensor> parameters = model.contents().parameters;
  const std::vector<std::string> names = model.names().parameters;
  std::string list = fmt::format("{} parameters", names.size());
  for (std::size_t i = 0; i < names.size(); ++i)
    list += fmt::format("\nparameter '{}' {}", names[i], describe_form(parameters[i]));
  std::shared_ptr<TorchMirror> mirror;
  check_together(group.channel(), operation, list,
                 [&] { mirror = std::make_shared<TorchMirror>(model); });
  return mirror;
}

TorchMirror& TorchMirror::of(const Replica& replica) {
  return static_cast<TorchMirror&>(*replica.foreign);
}

void TorchMirror::drive(const std::shared_ptr<Replica>& replica) {
  hooks_ = std::make_shared<BackwardHooks>(replica);
  for (const Twin& twin : twins_) hooks_->watch(twin);
  if (replica->group().size() > 1) dropout_.emplace(replica->group().rank());
}

const Twin* TorchMirror::find(const at::Tensor& parameter) const {
  const auto found = twin_of_.find(parameter.unsafeGetTensorImpl());
  return found == twin_of_.end() ? nullptr : found->second;
}

std::pair<nn::Module, std::string> TorchMirror::place_of(const std::string& name) {
  const std::size_t dot = name.rfind('.');
  if (dot == std::string::npos) return {module(), name};
  const std::string path = name.substr(0, dot);
  const auto [entry, is_new] = modules_.try_emplace(path);
  if (is_new) {
    const auto [parent, own_name] = place_of(path);
    parent.register_module(own_name, entry->second);
  }
  return {entry->second, name.substr(dot + 1)};
}

void TorchMirror::register_parameters(const std::vector<at::Tensor>& parameters) {
  const libtorch::ModuleHandle::Names names = model_.names();
  std::map<const c10::StorageImpl*, std::set<const c10::TensorImpl*>> in_storage;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    require_strided("parameter", names.parameters[i], parameters[i]);
    in_storage[parameters[i].storage().unsafeGetStorageImpl()].insert(
        parameters[i].unsafeGetTensorImpl());
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const at::Tensor& parameter = parameters[i];
    const Twin* twin = find(parameter);
    if (twin == nullptr) {
      const bool shares = in_storage[parameter.storage().unsafeGetStorageImpl()].size() > 1;
      twin = &twins_.emplace_back(names.parameters[i], parameter, shares);
      twin_of_[parameter.unsafeGetTensorImpl()] = twin;
      if (!parameter.is_cpu()) on_gpu_ = parameter;
    }
    const auto [holder, name] = place_of(names.parameters[i]);
    twin->register_in(holder, name);
  }
  for (const at::Tensor& parameter : names.sparse) {
    if (const Twin* const twin = find(parameter))
      autograd::find_leaf(twin->tensor())->expects_sparse = true;
  }
  parameters_ = parameters;
}

bool TorchMirror::Buffer::is(const at::Tensor& other) const {
  const ConstView view = alias.view();
  return tensor.is_same(other) && other.const_data_ptr() == view.data() &&
         std::ranges::equal(other.sizes(), view.shape()) &&
         std::ranges::equal(other.strides(), view.strides()) &&
         other.itemsize() == size_of(view.dtype());
}

void TorchMirror::register_buffers(const std::vector<at::Tensor>& buffers) {
  const std::vector<std::string> names = model_.names().buffers;
  std::vector<Buffer> present;
  std::map<const c10::TensorImpl*, Tensor> aliases;  // A tied buffer travels once.
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    require_strided("buffer", names[i], buffers[i]);
    Tensor& alias = aliases[buffers[i].unsafeGetTensorImpl()];
    if (!alias.defined()) alias = libtorch::to_cohort(buffers[i]);
    present.push_back({names[i], buffers[i], alias});
  }
  const auto set = [this](const std::string& full_name, const Tensor& values) {
    const auto [holder, name] = place_of(full_name);
    holder.register_buffer(name, values);
  };
  // A module cannot lose an entry, so one that the model has lost stays, empty.
  for (const Buffer& buffer : buffers_) set(buffer.name, Tensor::empty({0}));
  for (const Buffer& buffer : present) set(buffer.name, buffer.alias);
  buffers_ = std::move(present);
}

void TorchMirror::read_values() {
  const c10::NoGradGuard no_grad;
  const auto [parameters, buffers] = model_.contents();
  if (!std::ranges::equal(parameters, parameters_, &at::Tensor::is_same))
    register_parameters(parameters);
  if (!std::ranges::equal(buffers_, buffers, &Buffer::is)) register_buffers(buffers);
  join_streams(on_gpu_);
  for (Twin& twin : twins_) twin.read_values();
  join_streams(on_gpu_);
}

void TorchMirror::write_values() {
  const c10::NoGradGuard no_grad;
  join_streams(on_gpu_);
  for (Twin& twin : twins_) twin.write_values();
  join_streams(on_gpu_);
}

void TorchMirror::read() {
  if (on_gpu_.defined()) hooks_->await_failed_pass();
  read_values();
  const c10::NoGradGuard no_grad;
  for (Twin& twin : twins_) {
    twin.read_gradient();
    hooks_->watch(twin);
  }
  join_streams(on_gpu_);
}

void TorchMirror::write(const ReducerState& reducer) {
  write_values();
  const c10::NoGradGuard no_grad;
  for (Twin& twin : twins_) twin.write_gradient(reducer);
  join_streams(on_gpu_);
}

}  // namespace cohort::detail
