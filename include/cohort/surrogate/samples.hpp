#pragma once

#include <exception>
#include <initializer_list>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include <cohort/core/as_view.hpp>

namespace cohort::surrogate {

/// In place of a sample dimension: the array is one sample, and has no such dimension.
inline constexpr int one_sample = std::numeric_limits<int>::min();

/// One field's values for some samples: a borrowed float32 or float64 array with any strides, and
/// the dimension that counts the samples. Its other dimensions are the field's shape, give or take
/// extents of 1. A negative `sample_dim` counts from the end, so dimension d of a Fortran array,
/// whose shape is reversed here, is -d.
template <class ViewType>
struct BasicSamples {
  BasicSamples() = default;

  template <class Array>
  requires std::convertible_to<decltype(as_view(std::declval<Array&>())), ViewType> BasicSamples(
      Array&& array, int dim)
  noexcept : sample_dim(dim) {
    try {
      view = as_view(array);
    } catch (...) {
      error = std::current_exception();
    }
  }

  ViewType view;
  int sample_dim = 0;
  /// Why there is no view. The call throws it, and a collective call reports it to every rank.
  std::exception_ptr error;
};

using Samples = BasicSamples<ConstView>;
using MutableSamples = BasicSamples<View>;

/// A call's arrays, one for each field in the description's order. It is a parameter type that
/// borrows its list: pass `{x, 0}`, `{{t, 0}, {p, 0}}`, or a vector or span of `BasicSamples`.
template <class ViewType>
class BasicFields {
 public:
  using Entry = BasicSamples<ViewType>;

  BasicFields() = default;
  BasicFields(std::initializer_list<Entry> fields) noexcept : all_(fields.begin(), fields.size()) {}
  BasicFields(std::span<const Entry> fields) noexcept : all_(fields) {}
  BasicFields(const std::vector<Entry>& fields) noexcept : all_(fields) {}

  template <class Array>
  requires std::constructible_from<Entry, Array&, int> BasicFields(Array&& array, int sample_dim)
  noexcept : only_(array, sample_dim), all_(&only_, 1) {}

  BasicFields(const BasicFields&) = delete;
  BasicFields& operator=(const BasicFields&) = delete;

  std::span<const Entry> all() const noexcept { return all_; }

 private:
  Entry only_;
  std::span<const Entry> all_;
};

using Fields = BasicFields<ConstView>;
using MutableFields = BasicFields<View>;

}  // namespace cohort::surrogate
