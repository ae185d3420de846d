#pragma once

#include <cstring>

#include <ATen/EmptyTensor.h>

#include <cohort/libtorch/tensor.hpp>

#include "libtorch/script_results.hpp"
#include "surrogate/prediction/library_model.hpp"

namespace cohort::detail::libtorch {

/// Of a contiguous array. A model may write to its inputs, or keep them.
inline at::Tensor tensor_copy(const ConstView& array) {
  // `at::empty` would go through the dispatcher, which shows in the time of a small model.
  at::Tensor copy = at::detail::empty_cpu(at::IntArrayRef(array.shape().begin(), array.ndim()),
                                          to_torch(array.dtype()));
  if (array.numel() > 0) std::memcpy(copy.mutable_data_ptr(), array.data(), array.nbytes());
  return copy;
}

inline void deliver(Tensors tensors, const surrogate::LibraryModel::Receiver& receiver) {
  std::vector<ConstView> views;
  views.reserve(tensors.size());
  for (at::Tensor& tensor : tensors) {
    if (tensor.layout() != at::kStrided) tensor = tensor.to_dense();
    if (tensor.is_neg()) tensor = tensor.resolve_neg();
    if (!tensor.is_cpu()) tensor = tensor.cpu();
    if (!tensor.is_contiguous()) tensor = tensor.contiguous();
    views.emplace_back(tensor.const_data_ptr(),
                       Layout(to_cohort(tensor.scalar_type()), tensor.sizes()));
  }
  receiver(views);
}

}  // namespace cohort::detail::libtorch
