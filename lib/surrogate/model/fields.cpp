#include "surrogate/model/fields.hpp"

#include <algorithm>
#include <cmath>

#include "core/array/copy.hpp"
#include "core/error/report.hpp"
#include "gpu/copy.hpp"

namespace cohort::detail::surrogate {
namespace {

using surrogate::Field;
using surrogate::one_sample;

/// What the caller may have meant by an array that does not fit.
std::string hint(const Field& field, const Layout& array, int sample_dim) {
  for (int dim = 0; dim < array.ndim(); ++dim) {
    if (!place(field.shape, array, dim)) continue;
    return fmt::format("It would fit with sample_dim {}, which is dimension {} in Fortran", dim,
                       array.ndim() - dim);
  }
  if (place(field.shape, array, one_sample)) return "If it is a single sample, say one_sample";
  Shape reversed = field.shape;
  std::ranges::reverse(reversed);
  if (place(reversed, array, sample_dim)) {
    return "A description lists the slowest dimension first, which is the reverse of Fortran";
  }
  return "Its other dimensions must be the field's shape";
}

[[noreturn, gnu::cold]] void refuse_shape(std::string_view operation, std::string_view role,
                                          const Field& field, const Layout& array, int sample_dim) {
  fail("{}: {} '{}' has the shape {}, but its array is {} {}. {}", operation, role, field.name,
       to_string(field.shape), to_string(array),
       sample_dim == one_sample ? "as one sample" : fmt::format("with sample_dim {}", sample_dim),
       hint(field, array, sample_dim));
}

[[noreturn, gnu::cold]] void refuse_count(std::string_view operation, std::string_view role,
                                          const std::vector<Field>& fields, std::size_t given) {
  std::string names;
  for (const Field& field : fields) names += fmt::format(" '{}'", field.name);
  fail("{}: there are {} {} arrays, but the description needs one for each of{}", operation, given,
       role, names);
}

/// True only where an overlap is certain, since strided arrays may interleave without one.
bool shares_elements(const View& view, std::span<const surrogate::MutableSamples> others) {
  for (const surrogate::MutableSamples& other : others) {
    if (view.data() == other.view.data()) return true;
    if (view.is_contiguous() && other.view.is_contiguous() && spans_overlap(view, other.view)) {
      return true;
    }
  }
  return false;
}

}  // namespace

Dims with_samples(std::int64_t first, const Dims& dims) {
  Dims all{first};
  for (const std::int64_t value : dims) all.push_back(value);
  return all;
}

std::int64_t total_size(const std::vector<Field>& fields) {
  std::int64_t size = 0;
  for (const Field& field : fields) size += element_count(field.shape);
  return size;
}

Tensor find_tensor(const NamedTensors& tensors, std::string_view name, const Shape& shape) {
  const auto found = std::ranges::find(tensors, name, &NamedTensor::name);
  if (found == tensors.end() || found->tensor.shape() != shape) {
    fail("the surrogate's state lacks '{}' with the shape {}", name, to_string(shape));
  }
  return found->tensor;
}

template <class ViewType>
ArrayCheck& ArrayCheck::add(std::string_view role, const std::vector<Field>& fields,
                            const surrogate::BasicFields<ViewType>& arrays) {
  for (const auto& array : arrays.all()) {
    if (array.error) std::rethrow_exception(array.error);
  }
  if (arrays.all().size() != fields.size())
    refuse_count(operation_, role, fields, arrays.all().size());
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const Field& field = fields[i];
    const ViewType& view = arrays.all()[i].view;
    const int sample_dim = arrays.all()[i].sample_dim;
    const auto refuse = [&](std::string_view problem) {
      fail("{}: {} '{}', which is {}, {}", operation_, role, field.name, to_string(view), problem);
    };
    if (view.dtype() != DType::float32 && view.dtype() != DType::float64) {
      refuse("must be float32 or float64");
    }
    const std::optional<Placement> placement = place(field.shape, view, sample_dim);
    if (!placement) refuse_shape(operation_, role, field, view, sample_dim);
    if (view.numel() > 0) {
      if (view.data() == nullptr) refuse("has a null pointer");
      if (memory_ == Memory::host && view.device() != Device::cpu) {
        refuse("is on a GPU. A predictor takes host arrays; Trainer::predict takes either");
      }
      if (std::is_same_v<ViewType, View> && overlaps_itself(view)) {
        refuse("has strides that make its elements overlap");
      }
      if constexpr (std::is_same_v<ViewType, View>) {
        if ((i > 0 && shares_elements(view, arrays.all().first(i))) ||
            (!written_.empty() && shares_elements(view, written_))) {
          refuse("overlaps another array that the call writes. Give each memory of its own");
        }
      }
    }
    if (first_ == nullptr) {
      first_ = &field;
      first_role_ = role;
      samples_ = placement->samples;
    } else if (placement->samples != samples_) {
      fail("{}: {} '{}' has {} samples, but {} '{}' has {}", operation_, role, field.name,
           placement->samples, first_role_, first_->name, samples_);
    }
  }
  if constexpr (std::is_same_v<ViewType, View>) written_ = arrays.all();
  return *this;
}

template ArrayCheck& ArrayCheck::add(std::string_view, const std::vector<Field>&,
                                     const surrogate::Fields&);
template ArrayCheck& ArrayCheck::add(std::string_view, const std::vector<Field>&,
                                     const surrogate::MutableFields&);

void require_finite(std::string_view operation, std::string_view role,
                    const std::vector<Field>& fields, const surrogate::Fields& arrays) {
  for (std::size_t i = 0; i < arrays.all().size(); ++i) {
    const ConstView view = samples_first(fields[i], arrays.all()[i]);
    if (view.numel() == 0) continue;
    std::vector<double> values(static_cast<std::size_t>(view.numel()));
    gpu::copy(View(values.data(), view.shape()), view);
    const auto bad = std::ranges::find_if(values, [](double x) { return !std::isfinite(x); });
    if (bad == values.end()) continue;
    const std::int64_t size = element_count(fields[i].shape);
    const std::int64_t index = bad - values.begin();
    fail("{}: {} '{}' has {} at element {} of sample {}, counting from 0. Leave that sample out",
         operation, role, fields[i].name, *bad, index % size, index / size);
  }
}

}  // namespace cohort::detail::surrogate
