#pragma once

#include <ATen/core/Tensor.h>

#include <cohort/tensor/storage.hpp>

// What the collectives need of LibTorch's autograd, as cohort/tensor/tensor.hpp has for Cohort's.

namespace cohort::libtorch {

bool is_recorded(const at::Tensor& input);
void note_unrecorded_write(const at::Tensor& output, const cohort::detail::UnrecordedWrite& write);

}  // namespace cohort::libtorch
