#include <cohort/libtorch/module_handle.hpp>

#include <torch/csrc/jit/api/module.h>
#include <torch/nn/module.h>
#include <torch/nn/modules/embedding.h>

#include "core/error/report.hpp"
#include "libtorch/data_parallel/module_access.hpp"

namespace cohort::libtorch {
namespace {

using cohort::detail::libtorch::ModuleAccess;

/// Every backward pass calls this, so it builds no full names, unlike `Module::parameters`.
void gather(const torch::nn::Module& module, ModuleAccess::Contents& all) {
  for (auto& entry : module.named_parameters(false)) all.parameters.push_back(entry.value());
  for (auto& entry : module.named_buffers(false)) all.buffers.push_back(entry.value());
  for (const auto& child : module.children()) gather(*child, all);
}

template <class Layer>
void add_if_sparse(const torch::nn::Module& module, std::vector<at::Tensor>& sparse) {
  const auto* const layer = dynamic_cast<const Layer*>(&module);
  if (layer != nullptr && layer->options.sparse()) sparse.push_back(layer->weight);
}

void gather(const torch::nn::Module& module, const std::string& prefix, ModuleAccess::Names& all) {
  for (auto& entry : module.named_parameters(false)) all.parameters.push_back(prefix + entry.key());
  for (auto& entry : module.named_buffers(false)) all.buffers.push_back(prefix + entry.key());
  add_if_sparse<torch::nn::EmbeddingImpl>(module, all.sparse);
  add_if_sparse<torch::nn::EmbeddingBagImpl>(module, all.sparse);
  for (const auto& child : module.named_children())
    gather(*child.value(), prefix + child.key() + '.', all);
}

template <class Slots>
std::vector<at::Tensor> tensors_in(const Slots& slots) {
  std::vector<at::Tensor> tensors;
  for (const at::Tensor& tensor : slots) {
    if (tensor.defined()) tensors.push_back(tensor);
  }
  return tensors;
}

template <class Slots>
std::vector<std::string> names_in(const Slots& slots) {
  std::vector<std::string> names;
  for (const auto& slot : slots) {
    if (slot.value.defined()) names.push_back(slot.name);
  }
  return names;
}

[[noreturn]] void refuse_forward() {
  cohort::detail::fail<StateError>(
      "DistributedDataParallel: the model does not map one tensor to another; call it yourself, "
      "and pass its outputs through ddp.track()");
}

}  // namespace

ModuleHandle::ModuleHandle(std::shared_ptr<torch::nn::Module> module, Forward forward)
    : module_(std::move(module)), forward_(std::move(forward)) {
  if (!module_) cohort::detail::fail("ModuleHandle: the pointer to the module is null");
}

ModuleHandle::ModuleHandle(const torch::jit::Module& module)
    : script_(std::make_shared<torch::jit::Module>(module)) {
  forward_ = [script = script_](const at::Tensor& input) {
    c10::IValue output = script->forward({input});
    if (!output.isTensor()) refuse_forward();
    return std::move(output).toTensor();
  };
}

at::Tensor ModuleHandle::forward(const at::Tensor& input) const {
  if (!forward_) refuse_forward();
  return forward_(input);
}

}  // namespace cohort::libtorch

namespace cohort::detail::libtorch {

bool ModuleAccess::is_training(const libtorch::ModuleHandle& module) {
  return module.script_ ? module.script_->is_training() : module.module_->is_training();
}

ModuleAccess::Contents ModuleAccess::contents(const libtorch::ModuleHandle& module) {
  if (const auto& script = module.script_)
    return {libtorch::tensors_in(script->parameters()), libtorch::tensors_in(script->buffers())};
  Contents all;
  libtorch::gather(*module.module_, all);
  return all;
}

ModuleAccess::Names ModuleAccess::names(const libtorch::ModuleHandle& module) {
  if (const auto& script = module.script_) {
    return {libtorch::names_in(script->named_parameters()),
            libtorch::names_in(script->named_buffers()),
            {}};
  }
  Names all;
  libtorch::gather(*module.module_, "", all);
  return all;
}

}  // namespace cohort::detail::libtorch
