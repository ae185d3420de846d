#pragma once

namespace cohort::libtorch {

/// From now on, a parameter that LibTorch saves in an `AutogradContext` is pinned, as Cohort's own
/// are: see autograd/pins.hpp. It does nothing where Python's engine has replaced LibTorch's.
void start_pinning();

}  // namespace cohort::libtorch
