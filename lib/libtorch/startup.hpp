#pragma once

#include "core/error/namespaces.hpp"

// What linking this library adds to Cohort, before `main`.

namespace cohort::detail::libtorch {

/// Adds LibTorch's tensors to distributed autograd and the distributed optimizer.
void add_autograd();

/// Adds TorchScript to the kinds of model that a surrogate can have.
void add_torchscript();

// Let a predictor open TorchScript files and AOTInductor packages.
void add_script_files();
void add_aoti_packages();

}  // namespace cohort::detail::libtorch
