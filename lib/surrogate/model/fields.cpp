#include "surrogate/model/fields.hpp"

#include <algorithm>
#include <cmath>

#include "core/array/copy.hpp"
#include "core/error/report.hpp"
#include "gpu/copy.hpp"
#include "surrogate/model/array_wording.hpp"

namespace cohort::detail::surrogate {
namespace {

using surrogate::Field;

[[noreturn, gnu::cold]] void refuse_shape(std::string_view operation, std::string_view role,
                                          const Field& field, const Layout& array, int sample_dim) {
  fail("{}: {} '{}' {}", operation, role, field.name,
       ArrayWording(sample_dim).mismatch(field, array));
}

[[noreturn, gnu::cold]] void refuse_count(std::string_view operation, std::string_view role,
                                          const std::vector<Field>& fields, std::size_t given) {
  std::string names;
  for (const Field& field : fields) names += fmt::format(" '{}'", field.name);
  fail("{}: there are {} {} arrays, but the model needs one for each of{}", operation, given, role,
       names);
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

Dims select_dims(const Dims& values, unsigned dims) {
  Dims selected;
  for (int dim = 0; dim < values.size(); ++dim) {
    if (has_dim(dims, dim)) selected.push_back(values[dim]);
  }
  return selected;
}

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

Layout samples_first_layout(const Shape& shape, const Layout& array, int sample_dim) {
  const Placement placement = *place(shape, array, sample_dim);
  if (!placement.has_several_sample_dims()) {
    return {array.dtype(), with_samples(placement.samples, shape),
            with_samples(placement.sample_stride, placement.strides)};
  }
  Shape extents = select_dims(array.shape(), placement.sample_dims);
  Strides strides = select_dims(array.strides(), placement.sample_dims);
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 1) continue;
    extents.push_back(shape[dim]);
    strides.push_back(placement.strides[dim]);
  }
  return {array.dtype(), extents, strides};
}

// Grids of nx × ny and ny × nx have as many samples, but would pair the wrong ones.
void ArrayCheck::require_same_grid(const Grid& grid, int sample_dim) {
  if (first_grid_.field == nullptr) first_grid_ = grid;
  const Shape extents = select_dims(grid.array->shape(), grid.sample_dims);
  const Shape first = select_dims(first_grid_.array->shape(), first_grid_.sample_dims);
  if (extents == first) return;
  const ArrayWording wording(sample_dim);
  fail(
      "{}: the samples of {} '{}' form a grid of {}, but those of {} '{}' form one of {}. Sample "
      "dimensions must have the same extents in the same order",
      operation_, grid.role, grid.field->name, wording.shape(extents), first_grid_.role,
      first_grid_.field->name, wording.shape(first));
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
      fail("{}: {} '{}', which is {}, {}", operation_, role, field.name,
           ArrayWording(sample_dim).layout(view), problem);
    };
    if (view.dtype() != DType::float32 && view.dtype() != DType::float64) {
      if (!is_integer(field.dtype)) refuse("must be float32 or float64");
      if (view.dtype() > DType::uint64) refuse("must have integers, or be float32 or float64");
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
    if (placement->has_several_sample_dims() && samples_ > 0) {
      require_same_grid({role, &field, &view, placement->sample_dims}, sample_dim);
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
    const surrogate::Samples& array = arrays.all()[i];
    fail("{}: {} '{}' has {} at {}. Leave that sample out", operation, role, fields[i].name, *bad,
         ArrayWording(array.sample_dim).position(fields[i], array.view, bad - values.begin()));
  }
}

}  // namespace cohort::detail::surrogate
