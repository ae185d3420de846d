#pragma once

#include <ATen/core/Tensor.h>

#include <concepts>
#include <functional>
#include <memory>
#include <utility>

namespace torch::nn {
class Module;
}

namespace torch::jit {
struct Module;
}

namespace cohort::detail::libtorch {
struct ModuleAccess;
}  // namespace cohort::detail::libtorch

namespace cohort::libtorch {

/// Refers to a LibTorch model of any kind, and keeps it alive. A module's holder, such as
/// `torch::nn::Sequential`, a `std::shared_ptr` to a module and a TorchScript module convert to it.
class ModuleHandle {
 public:
  template <std::derived_from<torch::nn::Module> Module>
  ModuleHandle(std::shared_ptr<Module> module) : ModuleHandle(module, forward_of(module)) {}

  template <class Holder>
  requires requires(const Holder& holder) {
    { holder.ptr() } -> std::convertible_to<std::shared_ptr<torch::nn::Module>>;
  }
  ModuleHandle(const Holder& holder) : ModuleHandle(holder.ptr()) {}

  ModuleHandle(const torch::jit::Module& module);

  /// The output of a model that maps one tensor to another. Throws `StateError` for any other.
  at::Tensor forward(const at::Tensor& input) const;

 private:
  friend struct cohort::detail::libtorch::ModuleAccess;

  using Forward = std::function<at::Tensor(const at::Tensor&)>;

  ModuleHandle(std::shared_ptr<torch::nn::Module> module, Forward forward);

  template <class Module>
  static Forward forward_of(const std::shared_ptr<Module>& module) {
    if constexpr (requires(const at::Tensor& input) {
                    { module->forward(input) } -> std::convertible_to<at::Tensor>;
                  }) {
      return [module](const at::Tensor& input) -> at::Tensor { return module->forward(input); };
    } else {
      return {};
    }
  }

  std::shared_ptr<torch::nn::Module> module_;
  std::shared_ptr<torch::jit::Module> script_;
  Forward forward_;
};

}  // namespace cohort::libtorch
