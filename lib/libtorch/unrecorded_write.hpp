#pragma once

#include <ATen/core/Tensor.h>

#include <cohort/tensor/storage.hpp>

#include "core/error/namespaces.hpp"

// What the collectives need of LibTorch's autograd, as cohort/tensor/tensor.hpp has for Cohort's.

namespace cohort::detail::libtorch {

bool is_recorded(const at::Tensor& input);
void note_unrecorded_write(const at::Tensor& output, const detail::UnrecordedWrite& write);

}  // namespace cohort::detail::libtorch
