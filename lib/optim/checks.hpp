#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include <cohort/optim/gradient_view.hpp>
#include <cohort/tensor/tensor.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::optim {

/// Refuses negative, infinite and NaN values.
void require_non_negative(std::string_view operation, std::string_view name, double value);

/// Refuses a tensor that cannot be trained or is listed twice. Errors call each by its entry in
/// `numbers`, or else by its place.
void check_parameters(std::string_view optimizer, const std::vector<Tensor>& parameters,
                      std::span<const std::size_t> numbers = {});

/// Checks dtype, shape and device, and the row numbers of a sparse gradient.
void check_gradient(std::string_view operation, const ConstView& parameter,
                    const optim::GradientView& gradient);

/// An array that an update writes.
struct Written {
  std::string_view name;
  const View& view;
};

/// Checks all the arguments of an update kernel. The first of `arrays` is the parameter.
void check_update(std::string_view operation, std::span<const Written> arrays,
                  const optim::GradientView& gradient, std::int64_t step);

/// The row numbers of a sparse gradient that has been checked.
inline std::span<const std::int64_t> row_numbers(const ConstView& rows) {
  return {static_cast<const std::int64_t*>(rows.data()), static_cast<std::size_t>(rows.numel())};
}

}  // namespace cohort::detail::optim
