#pragma once

#include <string>
#include <vector>

#include <cohort/libtorch/module_handle.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::libtorch {

/// What a module of any kind holds now.
struct ModuleAccess {
  /// In a fixed order. A tied tensor is listed under each of its names.
  struct Contents {
    std::vector<at::Tensor> parameters;
    std::vector<at::Tensor> buffers;
  };

  /// Their names, in the same order, and the parameters whose layers give sparse gradients.
  struct Names {
    std::vector<std::string> parameters;
    std::vector<std::string> buffers;
    std::vector<at::Tensor> sparse;
  };

  static Contents contents(const libtorch::ModuleHandle& module);
  static Names names(const libtorch::ModuleHandle& module);
  static bool is_training(const libtorch::ModuleHandle& module);
};

}  // namespace cohort::detail::libtorch
