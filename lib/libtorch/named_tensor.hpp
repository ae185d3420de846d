#pragma once

#include <string_view>

#include <cohort/libtorch/tensor.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::libtorch {

/// `view_of` for one of a model's tensors, which a refusal names. `kind` is "buffer" or the like.
ConstView view_of_named(const at::Tensor& tensor, std::string_view kind, std::string_view name);

}  // namespace cohort::detail::libtorch
