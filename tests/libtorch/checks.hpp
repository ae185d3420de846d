#pragma once

#include <vector>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <cohort/libtorch/tensor.hpp>

#include "libtorch/device.hpp"
#include "support/mpi_test.hpp"

namespace cohort::test {

using Numbers = std::vector<double>;

/// A float64 vector.
inline at::Tensor torch_vector(const Numbers& numbers) {
  return placed(libtorch::to_torch(Tensor::from(numbers)).clone());
}

inline at::Tensor torch_leaf(const Numbers& numbers) {
  return torch_vector(numbers).requires_grad_();
}

/// The elements in row-major order. An undefined tensor has none.
inline Numbers numbers_of(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  return libtorch::to_cohort(tensor.detach().to_dense().reshape({-1})).to_vector<double>();
}

/// This rank, and its neighbours in a ring.
struct Ring {
  const int rank = world().rank();
  const int size = world().size();
  const int next = (rank + 1) % size;
  const int previous = (rank + size - 1) % size;
};

}  // namespace cohort::test
