#include "surrogate/model/array_wording.hpp"

#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include "surrogate/model/fields.hpp"

namespace cohort::detail::surrogate {

std::string ArrayWording::shape(Shape extents) const {
  if (!fortran_) return to_string(extents);
  std::ranges::reverse(extents);
  const std::string text = to_string(extents);
  return fmt::format("({})", text.substr(1, text.size() - 2));
}

std::string ArrayWording::layout(const Layout& array) const {
  return to_string(array.dtype()) + shape(array.shape());
}

std::string ArrayWording::position(const surrogate::Field& field, const Layout& array,
                                   std::int64_t index) const {
  const std::int64_t size = element_count(field.shape);
  std::int64_t element = index % size;
  std::int64_t sample = index / size;
  const unsigned sample_dims = *SampleDimSet::bits_of(sample_dim_, array.ndim());
  if (!fortran_ && std::popcount(sample_dims) <= 1) {
    return fmt::format("element {} of sample {}, counting from 0", element, sample);
  }
  const int first = fortran_ ? 1 : 0;
  Dims indices = array.shape();
  for (int dim = array.ndim() - 1; dim >= 0; --dim) {
    std::int64_t& rest = has_dim(sample_dims, dim) ? sample : element;
    indices[dim] = first + rest % array.shape()[dim];
    rest /= array.shape()[dim];
  }
  return fmt::format("{} of its array, counting from {}", shape(indices), first);
}

std::string ArrayWording::argument(unsigned dims, int ndim) const {
  std::string list;
  for (int i = 0; i < ndim; ++i) {
    if (!has_dim(dims, fortran_ ? ndim - 1 - i : i)) continue;
    list += fmt::format("{}{}", list.empty() ? "" : ", ", fortran_ ? i + 1 : i);
  }
  if (std::has_single_bit(dims)) return (fortran_ ? "sample_dim=" : "sample_dim ") + list;
  return fortran_ ? fmt::format("sample_dim=[{}]", list)
                  : fmt::format("surrogate::sample_dims({})", list);
}

std::string ArrayWording::hint(const surrogate::Field& field, const Layout& array) const {
  unsigned units = 0;
  for (int dim = 0; dim < array.ndim(); ++dim) units |= array.shape()[dim] == 1 ? 1U << dim : 0;
  std::string fits;
  for (unsigned dims = 1; dims < 1U << array.ndim(); ++dims) {
    if ((dims & units) != 0 || !place_along(field.shape, array, dims)) continue;
    fits += (fits.empty() ? "It would fit with " : " or ") + argument(dims, array.ndim());
  }
  if (place_along(field.shape, array, 0)) {
    return fmt::format("If it is a single sample, say {}",
                       fortran_ ? "cohort_one_sample" : "surrogate::one_sample");
  }
  if (!fits.empty()) return fits;
  Shape reversed = field.shape;
  std::ranges::reverse(reversed);
  if (place(reversed, array, sample_dim_)) {
    return "A model lists the slowest dimension first, which is the reverse of Fortran";
  }
  return "Its other dimensions must be the field's shape";
}

std::string ArrayWording::mismatch(const surrogate::Field& field, const Layout& array) const {
  const std::optional<unsigned> dims = SampleDimSet::bits_of(sample_dim_, array.ndim());
  const std::string given =
      !dims ? fmt::format(
                  ", and sample_dim must name its dimensions, each once, counted from {} "
                  "or back from -1",
                  fortran_ ? 1 : 0)
      : *dims == 0 ? " as one sample"
                   : " with " + argument(*dims, array.ndim());
  return fmt::format("has the shape {}, but its array is {}{}. {}", shape(field.shape),
                     layout(array), given, hint(field, array));
}

}  // namespace cohort::detail::surrogate
