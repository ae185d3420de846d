#pragma once

#include <bit>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <cohort/surrogate/description.hpp>
#include <cohort/surrogate/samples.hpp>
#include <cohort/tensor/tensor.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::surrogate {

/// `dims` with `first` prepended, as the sample dimension.
Dims with_samples(std::int64_t first, const Dims& dims);

/// The elements in one sample of all the fields.
std::int64_t total_size(const std::vector<surrogate::Field>& fields);

/// Throws `ArgumentError` unless there is a tensor of that name and shape.
Tensor find_tensor(const NamedTensors& tensors, std::string_view name, const Shape& shape);

constexpr bool has_dim(unsigned dims, int dim) noexcept { return ((dims >> dim) & 1U) != 0; }

/// The values of the dimensions that have their bit in `dims`.
Dims select_dims(const Dims& values, unsigned dims);

/// Where a field's elements are in a caller's array.
struct Placement {
  bool has_several_sample_dims() const noexcept { return (sample_dims & (sample_dims - 1)) != 0; }

  std::int64_t samples = 1;
  std::int64_t sample_stride = 0;  ///< That of the last of `sample_dims`.
  unsigned sample_dims = 0;        ///< A bit for each sample dimension whose extent is not 1.
  Strides strides;                 ///< One for each dimension of the field's shape.
};

/// Locates a field in an array, given a bit for each sample dimension. Returns nothing if the other
/// dimensions are not the field's shape.
/// It is inlined because a prediction of one sample calls it twice for each array.
[[gnu::always_inline]] inline std::optional<Placement> place_along(const Shape& shape,
                                                                   const Layout& array,
                                                                   unsigned sample_dims) noexcept {
  Placement placement;
  for (unsigned rest = sample_dims; rest != 0; rest &= rest - 1) {
    const int dim = std::countr_zero(rest);
    if (array.shape()[dim] == 1) continue;
    placement.samples *= array.shape()[dim];
    placement.sample_stride = array.strides()[dim];
    placement.sample_dims |= 1U << dim;
  }
  int dim = 0;
  const auto has_more = [&] {
    while (dim < array.ndim() && (has_dim(sample_dims, dim) || array.shape()[dim] == 1)) ++dim;
    return dim < array.ndim();
  };
  for (const std::int64_t extent : shape) {
    if (extent != 1 && !(has_more() && array.shape()[dim] == extent)) return {};
    placement.strides.push_back(extent == 1 ? 1 : array.strides()[dim++]);
  }
  if (has_more()) return {};
  return placement;
}

/// The same for a caller's `sample_dim`.
[[gnu::always_inline]] inline std::optional<Placement> place(const Shape& shape,
                                                             const Layout& array,
                                                             int sample_dim) noexcept {
  const std::optional<unsigned> sample_dims = SampleDimSet::bits_of(sample_dim, array.ndim());
  if (!sample_dims) return {};
  return place_along(shape, array, *sample_dims);
}

/// Checks a call's arrays against the description, allocating nothing unless it throws.
class ArrayCheck {
 public:
  enum class Memory : std::uint8_t { host, any };

  explicit ArrayCheck(std::string_view operation, Memory memory = Memory::any) noexcept
      : operation_(operation), memory_(memory) {}

  /// `role` is what one array is called, such as "input".
  template <class ViewType>
  ArrayCheck& add(std::string_view role, const std::vector<surrogate::Field>& fields,
                  const surrogate::BasicFields<ViewType>& arrays);

  /// How many samples every array has.
  std::int64_t samples() const noexcept { return samples_; }

 private:
  /// An array with several sample dimensions.
  struct Grid {
    std::string_view role;
    const surrogate::Field* field = nullptr;
    const Layout* array = nullptr;
    unsigned sample_dims = 0;
  };

  void require_same_grid(const Grid& grid, int sample_dim);

  Grid first_grid_;
  std::string_view operation_;
  Memory memory_;
  std::int64_t samples_ = 0;
  std::string_view first_role_;
  const surrogate::Field* first_ = nullptr;
  std::span<const surrogate::MutableSamples> written_;
};

/// The layout of an array that has passed the check: its sample dimensions, and then the field's
/// shape. After several sample dimensions, the field's extents of 1 are left out.
Layout samples_first_layout(const Shape& shape, const Layout& array, int sample_dim);

template <class ViewType>
ViewType samples_first(const surrogate::Field& field,
                       const surrogate::BasicSamples<ViewType>& array) {
  const ViewType& view = array.view;
  return {view.data(), samples_first_layout(field.shape, view, array.sample_dim), view.device(),
          view.stream()};
}

/// Throws `ArgumentError` at the first NaN or infinity in arrays that have passed the check.
void require_finite(std::string_view operation, std::string_view role,
                    const std::vector<surrogate::Field>& fields, const surrogate::Fields& arrays);

}  // namespace cohort::detail::surrogate
