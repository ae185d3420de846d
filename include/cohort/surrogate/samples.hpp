#pragma once

#include <array>
#include <concepts>
#include <exception>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <cohort/core/as_view.hpp>

namespace cohort::detail {

/// Packs several dimensions into one `sample_dim`, far above any single dimension's number.
/// Dimension d, from -8 to 7, is bit d + 8.
class SampleDimSet {
 public:
  static constexpr int one_sample = std::numeric_limits<int>::min();

  static constexpr int pack(std::span<const int> dims) noexcept {
    int set = tag;
    for (const int dim : dims) {
      const int bit = dim >= -most && dim < most ? 1 << (dim + most) : invalid;
      set |= (set & bit) == 0 ? bit : invalid;
    }
    return set;
  }

  /// Marks a set, so that errors about its array use Fortran's terms.
  static constexpr int from_fortran(int set) noexcept { return set | fortran; }
  static constexpr bool is_from_fortran(int sample_dim) noexcept {
    return sample_dim >= tag && (sample_dim & fortran) != 0;
  }

  /// Bit d is set if `sample_dim` names dimension d. Nothing if it names one twice, or one that an
  /// array of `ndim` dimensions lacks.
  static constexpr std::optional<unsigned> bits_of(int sample_dim, int ndim) noexcept {
    if (sample_dim == one_sample) return 0U;
    if (sample_dim < tag) {
      if (sample_dim < -ndim || sample_dim >= ndim) return {};
      return 1U << (sample_dim < 0 ? sample_dim + ndim : sample_dim);
    }
    const auto set = static_cast<unsigned>(sample_dim & ~(tag | fortran));
    const unsigned all = (1U << ndim) - 1;
    const unsigned from_start = (set >> most) & all;
    const unsigned from_end = (set >> (most - ndim)) & all;
    const bool exist = set == ((from_start << most) | (from_end << (most - ndim)));
    if (!exist || (from_start & from_end) != 0) return {};
    return from_start | from_end;
  }

 private:
  static constexpr int most = Dims::capacity;
  static constexpr int invalid = 1 << (2 * most);
  static constexpr int fortran = 1 << 29;
  static constexpr int tag = 1 << 30;
};

}  // namespace cohort::detail

namespace cohort::surrogate {

/// In place of a sample dimension: the array is one sample, and has no such dimension.
inline constexpr int one_sample = detail::SampleDimSet::one_sample;

/// In place of a sample dimension: several, in any order. `{t, sample_dims(1, 2)}` makes
/// `t[nlev][ny][nx]` ny × nx columns. Samples count in the row-major order of those dimensions.
template <std::same_as<int>... Ints>
constexpr int sample_dims(Ints... dims) noexcept {
  return detail::SampleDimSet::pack(std::array<int, sizeof...(Ints)>{dims...});
}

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
