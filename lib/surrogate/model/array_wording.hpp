#pragma once

#include <string>

#include <cohort/surrogate/description.hpp>
#include <cohort/surrogate/samples.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::surrogate {

/// Describes an array in an error as its caller would. A call from Fortran has its dimensions in
/// the reverse order, and counts from 1.
class ArrayWording {
 public:
  explicit ArrayWording(int sample_dim) noexcept
      : sample_dim_(sample_dim), fortran_(SampleDimSet::is_from_fortran(sample_dim)) {}

  std::string shape(Shape extents) const;
  std::string layout(const Layout& array) const;

  /// Where the value is that has this index once the samples come first.
  std::string position(const surrogate::Field& field, const Layout& array,
                       std::int64_t index) const;

  /// Why the array does not fit the field, and what the caller may have meant.
  std::string mismatch(const surrogate::Field& field, const Layout& array) const;

 private:
  /// `dims` has a bit for each of the array's dimensions.
  std::string argument(unsigned dims, int ndim) const;
  std::string hint(const surrogate::Field& field, const Layout& array) const;

  int sample_dim_;
  bool fortran_;
};

}  // namespace cohort::detail::surrogate
