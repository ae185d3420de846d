#include "surrogate/prediction/overlap.hpp"

#include <algorithm>
#include <numeric>

#include "core/array/copy.hpp"
#include "surrogate/model/fields.hpp"

namespace cohort::detail::surrogate {
namespace {

/// An array's layout in bytes, with its strides split into those below and above the sample stride.
struct SampleGeometry {
  explicit SampleGeometry(const ConstView& samples_first) {
    const auto element = static_cast<std::int64_t>(size_of(samples_first.dtype()));
    stride = samples_first.strides()[0] * element;
    inner = {0, element};
    for (int dim = 1; dim < samples_first.ndim(); ++dim) {
      if (samples_first.shape()[dim] == 1) continue;
      const std::int64_t step = samples_first.strides()[dim] * element;
      if (std::abs(step) > std::abs(stride)) {
        period = std::gcd(period, step);
      } else {
        (step < 0 ? inner.low : inner.high) += step * (samples_first.shape()[dim] - 1);
      }
    }
  }

  std::int64_t stride = 0;
  ByteRange inner{};        ///< The bytes that the smaller strides span.
  std::int64_t period = 0;  ///< Divides all the larger strides. 0 if there are none.
};

/// True if the addresses, modulo the period, fall into one slot for each sample.
bool samples_stay_apart(const ConstView& written, const ConstView& read) {
  if (!spans_overlap(written, read)) return true;
  const SampleGeometry to(written);
  const SampleGeometry from(read);
  if (to.stride != from.stride) return false;
  const std::int64_t slot = std::abs(to.stride);
  const auto share_a_slot = [&](std::int64_t gap) {
    return std::max(to.inner.high, gap + from.inner.high) -
               std::min(to.inner.low, gap + from.inner.low) <=
           slot;
  };
  const std::int64_t gap = reinterpret_cast<std::intptr_t>(read.data()) -
                           reinterpret_cast<std::intptr_t>(written.data());
  const std::int64_t period = std::gcd(to.period, from.period);
  if (period == 0) return share_a_slot(gap);
  const std::int64_t rest = gap % period;
  return period >= slot * written.shape()[0] &&
         (share_a_slot(rest) || share_a_slot(rest - period) || share_a_slot(rest + period));
}

}  // namespace

bool overwrites_other_samples(const surrogate::Description& description, const Query& query) {
  using Fields = std::vector<surrogate::Field>;
  const auto is_read = [&](const ConstView& written, const Fields& fields, const auto* arrays) {
    for (std::size_t i = 0; arrays != nullptr && i < arrays->all().size(); ++i) {
      if (!samples_stay_apart(written, samples_first(fields[i], arrays->all()[i]))) return true;
    }
    return false;
  };
  const auto overwrite = [&](const Fields& fields, const surrogate::MutableFields* arrays) {
    for (std::size_t i = 0; arrays != nullptr && i < arrays->all().size(); ++i) {
      const ConstView written = samples_first(fields[i], arrays->all()[i]);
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
