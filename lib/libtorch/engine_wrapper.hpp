#pragma once

#include "core/error/namespaces.hpp"

namespace cohort::detail::libtorch {

/// Wraps LibTorch's default engine, so that Cohort sees each value that is saved and
/// each pass that starts. It does nothing where Python's engine has replaced LibTorch's.
void install_engine_wrapper();

}  // namespace cohort::detail::libtorch
