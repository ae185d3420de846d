#include "surrogate/prediction/overlap.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/array/copy.hpp"
#include "surrogate/model/fields.hpp"

namespace cohort::detail::surrogate {
namespace {

/// An array's layout in bytes, with its strides split into those below and above the stride of one
/// sample dimension.
struct SampleGeometry {
  SampleGeometry(const ConstView& array, int sample_dim) {
    const auto element = static_cast<std::int64_t>(size_of(array.dtype()));
    stride = array.strides()[sample_dim] * element;
    inner = {0, element};
    for (int dim = 0; dim < array.ndim(); ++dim) {
      if (dim == sample_dim || array.shape()[dim] == 1) continue;
      const std::int64_t step = array.strides()[dim] * element;
      if (std::abs(step) > std::abs(stride)) {
        period = std::gcd(period, step);
      } else {
        (step < 0 ? inner.low : inner.high) += step * (array.shape()[dim] - 1);
      }
    }
  }

  std::int64_t stride = 0;
  ByteRange inner{};        ///< The bytes that the smaller strides span.
  std::int64_t period = 0;  ///< Divides all the larger strides. 0 if there are none.
};

/// Which elements of two arrays may share an address, by their index in one dimension.
enum class Aliasing : std::uint8_t { none, same_index, any };

/// Indices stay apart if the addresses, modulo the period, fall into one slot for each.
Aliasing aliasing_along(const ConstView& written, int written_dim, const ConstView& read,
                        int read_dim) {
  const SampleGeometry to(written, written_dim);
  const SampleGeometry from(read, read_dim);
  const std::int64_t slot = std::abs(to.stride);
  const std::int64_t period = std::gcd(to.period, from.period);
  if (to.stride != from.stride || (period != 0 && period < slot * written.shape()[written_dim])) {
    return Aliasing::any;
  }
  const std::int64_t gap = reinterpret_cast<std::intptr_t>(read.data()) -
                           reinterpret_cast<std::intptr_t>(written.data());
  const std::int64_t rest = period == 0 ? gap : gap % period;
  for (const std::int64_t shift : {rest, rest - period, rest + period}) {
    const ByteRange other{shift + from.inner.low, shift + from.inner.high};
    if (std::max(to.inner.high, other.high) - std::min(to.inner.low, other.low) > slot) continue;
    const bool meet = other.low < to.inner.high && to.inner.low < other.high;
    return meet ? Aliasing::same_index : Aliasing::none;
  }
  return Aliasing::any;
}

/// An array that has passed the check.
struct PlacedArray {
  template <class ViewType>
  PlacedArray(const surrogate::Field& field, const surrogate::BasicSamples<ViewType>& array)
      : view(array.view), sample_dims(place(field.shape, view, array.sample_dim)->sample_dims) {}

  ConstView view;
  unsigned sample_dims;
};

/// True if elements that share an address have the same index in every sample dimension.
bool samples_stay_apart(const PlacedArray& written, const PlacedArray& read) {
  if (!spans_overlap(written.view, read.view)) return true;
  unsigned to = written.sample_dims;
  unsigned from = read.sample_dims;
  if (std::popcount(to) != std::popcount(from)) return false;
  bool same_indices = true;
  for (; to != 0; to &= to - 1, from &= from - 1) {
    const Aliasing aliasing =
        aliasing_along(written.view, std::countr_zero(to), read.view, std::countr_zero(from));
    if (aliasing == Aliasing::none) return true;
    same_indices = same_indices && aliasing == Aliasing::same_index;
  }
  return same_indices;
}

}  // namespace

bool overwrites_other_samples(const surrogate::Description& description, const Query& query) {
  using Fields = std::vector<surrogate::Field>;
  const auto is_read = [&](const PlacedArray& written, const Fields& fields, const auto* arrays) {
    for (std::size_t i = 0; arrays != nullptr && i < arrays->all().size(); ++i) {
      if (!samples_stay_apart(written, {fields[i], arrays->all()[i]})) return true;
    }
    return false;
  };
  const auto overwrite = [&](const Fields& fields, const surrogate::MutableFields* arrays) {
    for (std::size_t i = 0; arrays != nullptr && i < arrays->all().size(); ++i) {
      const PlacedArray written(fields[i], arrays->all()[i]);
      if (is_read(written, description.inputs, &query.inputs) ||
          is_read(written, description.outputs, query.output_gradients)) {
        return true;
      }
    }
    return false;
  };
  return overwrite(description.outputs, &query.outputs) ||
         overwrite(description.inputs, query.input_gradients);
}

CopiedFields::CopiedFields(const surrogate::Fields* arrays) {
  if (arrays == nullptr) return;
  for (const surrogate::Samples& array : arrays->all()) {
    samples_.emplace_back(copies_.emplace_back(Tensor::from(array.view)), array.sample_dim);
  }
}

}  // namespace cohort::detail::surrogate
