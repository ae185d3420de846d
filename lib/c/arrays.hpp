#pragma once

#include <vector>

#include <cohort/core/view.hpp>

#include "c/errors.hpp"

namespace cohort::detail::c {

DType dtype_from(cohort_dtype dtype, const char* role);

/// Checks every member. `role` is the argument's name, and `index` its place if it is in a list.
View view_from(const cohort_array& array, const char* role, std::int64_t index = -1);

std::vector<View> views_from(const cohort_array* arrays, std::int64_t count, const char* role);

cohort_array array_from(const View& view) noexcept;

inline bool is_absent(const cohort_array& array) noexcept {
  return array.dtype == 0 && array.data == nullptr && array.problem == nullptr;
}

}  // namespace cohort::detail::c
