#pragma once

#include <memory>

#include <cohort/nn/module.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::nn {

/// Where a higher layer keeps state in a module. This layer never looks inside.
struct ModuleExtension {
  virtual ~ModuleExtension() = default;
};

/// What the library may do with a module, and its users may not.
struct ModuleAccess {
  static std::shared_ptr<ModuleExtension>& extension(const nn::Module& module);
};

}  // namespace cohort::detail::nn
