#pragma once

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

/// Where a field's elements are in a caller's array.
struct Placement {
  std::int64_t samples = 1;
  std::int64_t sample_stride = 0;
  Strides strides;  ///< One for each dimension of the field's shape.
};

/// Locates a field in an array. Returns nothing if the array does not have the field's shape.
/// It is inlined because a prediction of one sample calls it twice for each array.
[[gnu::always_inline]] inline std::optional<Placement> place(const Shape& shape,
                                                             const Layout& array,
                                                             int sample_dim) noexcept {
  Placement placement;
  if (sample_dim != surrogate::one_sample) {
    if (sample_dim < -array.ndim() || sample_dim >= array.ndim()) return {};
    if (sample_dim < 0) sample_dim += array.ndim();
    placement.samples = array.shape()[sample_dim];
    placement.sample_stride = array.strides()[sample_dim];
  }
  int dim = 0;
  const auto has_more = [&] {
    while (dim < array.ndim() && (dim == sample_dim || array.shape()[dim] == 1)) ++dim;
    return dim < array.ndim();
  };
  for (const std::int64_t extent : shape) {
    if (extent != 1 && !(has_more() && array.shape()[dim] == extent)) return {};
    placement.strides.push_back(extent == 1 ? 1 : array.strides()[dim++]);
  }
  if (has_more()) return {};
  return placement;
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
  std::string_view operation_;
  Memory memory_;
  std::int64_t samples_ = 0;
  std::string_view first_role_;
  const surrogate::Field* first_ = nullptr;
  std::span<const surrogate::MutableSamples> written_;
};

/// An array that has passed the check, with the samples first and then the field's shape.
template <class ViewType>
ViewType samples_first(const surrogate::Field& field,
                       const surrogate::BasicSamples<ViewType>& array) {
  const ViewType& view = array.view;
  const Placement placement = *place(field.shape, view, array.sample_dim);
  const Layout layout(view.dtype(), with_samples(placement.samples, field.shape),
                      with_samples(placement.sample_stride, placement.strides));
  return {view.data(), layout, view.device(), view.stream()};
}

/// Throws `ArgumentError` at the first NaN or infinity in arrays that have passed the check.
void require_finite(std::string_view operation, std::string_view role,
                    const std::vector<surrogate::Field>& fields, const surrogate::Fields& arrays);

}  // namespace cohort::detail::surrogate
