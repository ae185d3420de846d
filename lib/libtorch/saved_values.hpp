#pragma once

#include <memory>

#include <torch/csrc/autograd/saved_variable_hooks.h>

#include "core/error/namespaces.hpp"

namespace cohort::detail::libtorch {

/// How to keep a value that LibTorch saves here and now. In an `AutogradContext` a parameter gets
/// a snapshot, as Cohort's own do: see autograd/copy_on_write.hpp. Elsewhere this is null.
std::unique_ptr<torch::autograd::SavedVariableHooks> saved_value_hooks();

}  // namespace cohort::detail::libtorch
