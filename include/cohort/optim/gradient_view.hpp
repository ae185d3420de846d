#pragma once

#include <optional>

#include <cohort/core/view.hpp>

namespace cohort::optim {

/// A borrowed gradient, as the update kernels take it. Any view converts to a dense one.
struct GradientView {
  template <class Void>
  GradientView(const BasicView<Void>& dense) : values(dense) {}

  /// A sparse gradient: `row_values[i]` belongs to row `row_numbers[i]` of the parameter. The row
  /// numbers are contiguous int64, ascending and distinct. On a GPU they may end in entries of -1.
  GradientView(const ConstView& row_values, const ConstView& row_numbers)
      : values(row_values), rows(row_numbers) {}

  ConstView values;
  std::optional<ConstView> rows;
};

}  // namespace cohort::optim
