#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <cohort/tensor/tensor.hpp>

// What saving and loading check of the values themselves. All take either device, and wait for it.

namespace cohort::detail::tensor {

/// The first element that is NaN or infinite, or such a part of a complex one.
std::optional<double> find_non_finite(const Tensor& values);

bool has_nan(const Tensor& values);

/// If a finite element would become infinite as `dtype`, the end of a sentence that says so.
std::optional<std::string> describe_overflow(const Tensor& values, DType dtype);

/// Values that a load is about to convert and copy into `target`, which has their shape.
struct PendingCopy {
  std::string name;
  ConstView target;
  Tensor values;
};

/// The names of two copies that would put different values into the same memory, as those of a tied
/// weight may. It touches no target.
std::optional<std::pair<std::string, std::string>> find_conflict(std::vector<PendingCopy> copies);

}  // namespace cohort::detail::tensor
