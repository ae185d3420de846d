// Operators that make constants, or move elements without changing them.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "core/error/report.hpp"
#include "surrogate/onnx/operators.hpp"

namespace cohort::detail::surrogate::onnx {
namespace {

/// A list of extents for a whole batch, of which one may be a multiple of its unknown size.
struct Extents {
  Shape shape;
  int batch_axis = no_axis;
};

Extents extents_in(const Call& call, std::size_t input) {
  const Value& list = call[input];
  if (!list.is_constant() || list.batch_axis != no_axis) {
    fail<Unsupported>("its shape depends on the samples");
  }
  Extents extents;
  for (std::int64_t i = 0; i < list.size(); ++i) {
    extents.shape.push_back(to_integer(list.values[i]));
    if (list.symbol(i) == Symbol::none) continue;
    if (extents.batch_axis != no_axis || list.symbol(i) != Symbol::batch_size ||
        list.values[i] < 1) {
      fail<MixesSamples>("its result has the batch in more than one dimension");
    }
    extents.batch_axis = static_cast<int>(i);
  }
  return extents;
}

/// The shape for the whole batch, as ONNX sees it.
Extents whole_shape(const Builder& builder, const Value& x) {
  Extents extents{x.shape, x.batch_axis};
  if (x.batch_axis != no_axis && builder.batch_size() > 0) {
    extents.shape[x.batch_axis] = element_count({x.shape[x.batch_axis], builder.batch_size()});
    extents.batch_axis = no_axis;
  }
  return extents;
}

Value shape_as_value(const Call& call) {
  const auto [shape, batch_axis] = whole_shape(call.builder, call[0]);
  Value list =
      constant(DType::int64, {shape.size()}, std::vector<double>(shape.begin(), shape.end()));
  if (batch_axis != no_axis) {
    list.symbols.resize(shape.size());
    list.symbols[batch_axis] = Symbol::batch_size;
  }
  return list;
}

Value shape_operator(Call& call) {
  const std::int64_t rank = call[0].rank();
  const auto bound = [&](std::string_view name, std::int64_t fallback) {
    const std::int64_t index = call.integer(name, static_cast<double>(fallback));
    return std::clamp<std::int64_t>(index < 0 ? index + rank : index, 0, rank);
  };
  const std::int64_t start = bound("start", 0);
  return call.builder.slice(shape_as_value(call), 0, start,
                            std::max(bound("end", rank), start) - start);
}

Value size_operator(Call& call) {
  const Extents whole = whole_shape(call.builder, call[0]);
  Value size = constant(DType::int64, {}, {static_cast<double>(element_count(whole.shape))});
  if (whole.batch_axis != no_axis) size.symbols = {Symbol::batch_size};
  return size;
}

Value constant_operator(Call& call) {
  if (const AttributeProto* const tensor = call.attribute("value")) {
    Value value = value_of(parse_tensor(tensor->bytes), call.files);
    value.name.clear();
    return value;
  }
  for (const std::string_view name : {"value_float", "value_floats", "value_int", "value_ints"}) {
    if (const AttributeProto* const found = call.attribute(name)) {
      const DType dtype = name.starts_with("value_int") ? DType::int64 : DType::float32;
      if (name.ends_with('s')) return constant(dtype, {found->numbers.size()}, found->numbers);
      return constant(dtype, {}, {call.number(name)});
    }
  }
  fail<Unsupported>("its value is not a dense tensor of numbers");
}

Value constant_of_shape(Call& call) {
  const Value fill = call.attribute("value") != nullptr ? constant_operator(call)
                                                        : constant(DType::float32, {}, {0});
  const Extents extents = extents_in(call, 0);
  return call.builder.expand(viewed(fill, {}, no_axis), extents.shape, extents.batch_axis);
}

Value range_operator(Call& call) {
  const double start = call.scalar(0);
  const double step = call.scalar(2);
  const Value& end = call[1];
  if (end.size() == 1 && end.symbol(0) == Symbol::batch_size && end.values[0] == 1 && start == 0 &&
      step == 1) {
    Value indices = viewed(constant(end.dtype, {1}, {0}), {1}, 0);
    indices.symbols = {Symbol::sample_index};
    return indices;
  }
  const std::int64_t count = to_integer(std::max(std::ceil((call.scalar(1) - start) / step), 0.0));
  std::vector<double> values(static_cast<std::size_t>(call.builder.reserve({count})));
  for (std::int64_t i = 0; i < count; ++i) values[i] = start + static_cast<double>(i) * step;
  return constant(end.dtype, {count}, std::move(values));
}

/// Samples stay apart if as many elements lie outside the batch axis afterwards as before.
Value reshaped(const Builder& builder, const Value& x, Extents to) {
  if (x.batch_axis == no_axis) {
    if (to.batch_axis != no_axis) fail<MixesSamples>("its shape depends on the number of samples");
    return viewed(x, to.shape, no_axis);
  }
  const std::int64_t outer = extent_of(x.shape, 0, x.batch_axis);
  const std::int64_t samples = builder.batch_size();
  for (int axis = 0; axis < to.shape.size() && extent_of(to.shape, 0, axis) <= outer; ++axis) {
    if (extent_of(to.shape, 0, axis) != outer) continue;
    const bool holds_batch = samples == 0   ? axis == to.batch_axis
                             : samples == 1 ? to.shape[axis] == 1
                                            : to.shape[axis] % samples == 0;
    if (!holds_batch) continue;
    to.shape[axis] /= std::max<std::int64_t>(samples, 1);
    return viewed(x, to.shape, axis);
  }
  return viewed(builder.across(x, x.batch_axis), to.shape, no_axis);
}

Value reshape_operator(Call& call) {
  const Extents from = whole_shape(call.builder, call[0]);
  Extents to = extents_in(call, 1);
  const bool copies_zeros = call.integer("allowzero", 0) == 0;
  int inferred = no_axis;
  for (int axis = 0; axis < to.shape.size(); ++axis) {
    if (to.shape[axis] == 0 && copies_zeros && axis < from.shape.size()) {
      to.shape[axis] = from.shape[axis];
      if (axis != from.batch_axis) continue;
      if (to.batch_axis != no_axis) fail<MixesSamples>("its result has the batch twice");
      to.batch_axis = axis;
    } else if (to.shape[axis] == -1 && inferred == no_axis) {
      to.shape[inferred = axis] = 1;
    }
  }
  if (inferred != no_axis) {
    const std::int64_t size = element_count(from.shape);
    const std::int64_t known = std::max<std::int64_t>(element_count(to.shape), 1);
    to.shape[inferred] = size / known;
    if (from.batch_axis != no_axis && to.batch_axis == no_axis) {
      if (size % known != 0) fail<MixesSamples>("its rows do not end where samples do");
      to.batch_axis = inferred;
    }
  }
  return reshaped(call.builder, call[0], to);
}

Value flatten(Call& call) {
  const auto [shape, batch_axis] = whole_shape(call.builder, call[0]);
  const int rank = shape.size();
  const int axis = call.integer("axis", 1) == rank ? rank : call.axis(rank, 1);
  const int side = batch_axis < axis ? 0 : 1;
  return reshaped(call.builder, call[0],
                  {{extent_of(shape, 0, axis), extent_of(shape, axis, rank)},
                   batch_axis == no_axis ? no_axis : side});
}

Value squeeze(Call& call) {
  const Value& x = call[0];
  if (const auto axes = call.list("axes", 1); axes && !axes->empty()) {
    return squeezed(call.builder, x, axes_in(*axes, x.rank()));
  }
  // The batch axis stays, as it does for any batch but one sample.
  Dims axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool stays = axis == x.batch_axis && call.builder.batch_size() != 1;
    if (x.shape[axis] == 1 && !stays) axes.push_back(axis);
  }
  return squeezed(call.builder, x, axes);
}

Integers required_list(Call& call, std::string_view name, std::size_t input) {
  std::optional<Integers> list = call.list(name, input);
  if (!list) fail<IoError>("it lacks '{}'", name);
  return *list;
}

Value unsqueeze(Call& call) {
  Value x = call[0];
  const Integers given = required_list(call, "axes", 1);
  Dims axes = axes_in(given, x.rank() + static_cast<int>(given.size()));
  std::ranges::sort(axes);
  for (const std::int64_t axis : axes) x = unsqueezed(x, static_cast<int>(axis));
  return x;
}

Value transpose_operator(Call& call) {
  Integers reversed(call[0].rank());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  const Dims order = axes_in(call.list("perm").value_or(reversed), call[0].rank());
  if (order.size() != call[0].rank()) fail<IoError>("'perm' must list every axis");
  return call.builder.permute(call[0], order);
}

Value expand_operator(Call& call) {
  Value x = call[0];
  Extents to = extents_in(call, 1);
  while (x.rank() < to.shape.size()) x = unsqueezed(x, 0);
  const int added = x.rank() - to.shape.size();
  Shape shape = x.shape;
  for (int axis = added; axis < x.rank(); ++axis) {
    const std::int64_t extent = to.shape[axis - added];
    const bool grows_with_batch = axis - added == to.batch_axis;
    if (extent == 1 && !grows_with_batch) continue;
    if (axis == x.batch_axis) {
      const Extents whole = whole_shape(call.builder, x);
      if (extent == whole.shape[axis] && grows_with_batch == (axis == whole.batch_axis)) continue;
      x = call.builder.across(x, axis);
    } else if (grows_with_batch) {
      if (x.batch_axis != no_axis || x.shape[axis] != 1) {
        fail<MixesSamples>("it pairs one sample with others");
      }
      x.batch_axis = axis;
    }
    shape[axis] = extent;
  }
  return call.builder.expand(x, shape, x.batch_axis);
}

Value tile(Call& call) {
  Value x = call[0];
  const auto [repeats, batch_axis] = extents_in(call, 1);
  if (repeats.size() != x.rank()) fail<IoError>("it needs a count for every axis");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Integers indices(
        static_cast<std::size_t>(call.builder.reserve({repeats[axis], x.shape[axis]})));
    for (std::int64_t i = 0; i < std::ssize(indices); ++i) indices[i] = i % x.shape[axis];
    x = call.builder.pick(x, axis, indices);
  }
  if (batch_axis == no_axis) return x;
  if (x.batch_axis != no_axis) fail<MixesSamples>("it pairs one sample with others");
  return viewed(x, x.shape, batch_axis);
}

std::vector<Value> split_along(Builder& builder, const Value& x, int axis, const Integers& sizes) {
  builder.reserve({sizes.size(), sizeof(Value) / sizeof(double)});
  std::vector<Value> parts;
  std::int64_t first = 0;
  for (const std::int64_t size : sizes) {
    if (size < 0 || size > x.shape[axis] - first) fail<IoError>("its parts do not fit its input");
    parts.push_back(builder.slice(x, axis, first, size));
    first += size;
  }
  return parts;
}

Integers chunk_sizes(Builder& builder, std::int64_t extent, std::int64_t chunk,
                     std::int64_t count) {
  Integers sizes(static_cast<std::size_t>(builder.reserve({count})));
  for (std::int64_t& size : sizes) extent -= size = std::min(chunk, extent);
  return sizes;
}

Value split(Call& call) {
  const int axis = call.axis(call[0].rank(), 0);
  const Value x = call.builder.across(call[0], axis);
  const auto count = std::max<std::int64_t>(
      call.integer("num_outputs", static_cast<double>(call.output_count)), 1);
  const std::optional<Integers> given = call.list("split", 1);
  const std::int64_t extent = x.shape[axis];
  std::vector<Value> parts = split_along(
      call.builder, x, axis,
      given ? *given : chunk_sizes(call.builder, extent, (extent + count - 1) / count, count));
  if (parts.empty()) fail<IoError>("it has no parts");
  call.further_outputs.assign(parts.begin() + 1, parts.end());
  return parts.front();
}

Value split_to_sequence(Call& call) {
  const int axis = call.axis(call[0].rank(), 0);
  const Value x = call.builder.across(call[0], axis);
  const bool squeezes = call.integer("keepdims", 1) == 0 && !call.has(1);
  Integers sizes = call.list("split", 1).value_or(Integers{1});
  if (!call.has(1) || call[1].rank() == 0) {
    if (sizes.size() != 1) fail<IoError>("'split' must be one number");
    const std::int64_t chunk = std::max<std::int64_t>(sizes[0], 1);
    sizes = chunk_sizes(call.builder, x.shape[axis], chunk, (x.shape[axis] + chunk - 1) / chunk);
  }
  std::vector<Value> parts = split_along(call.builder, x, axis, sizes);
  for (Value& part : parts) part = squeezes ? squeezed(call.builder, part, {axis}) : part;
  return sequence_of(call.builder, std::move(parts));
}

Value sequence_at(Call& call) {
  const std::vector<Value>& items = call.sequence(0);
  return items[wrap_index(to_integer(call.scalar(1)), std::ssize(items), "position")];
}

Value slice_operator(Call& call) {
  Value x = call[0];
  const Integers starts = required_list(call, "starts", 1);
  // An end may be the batch's size.
  const Extents ends = call.has(2) ? extents_in(call, 2) : Extents{required_list(call, "ends", 2)};
  Integers every(starts.size());
  std::iota(every.begin(), every.end(), 0);
  const Dims axes = axes_in(call.list("axes", 3).value_or(every), x.rank());
  const Integers steps = call.list("steps", 4).value_or(Integers(starts.size(), 1));
  if (ends.shape.size() != axes.size() || std::ssize(starts) != axes.size() ||
      steps.size() != starts.size() || std::ranges::count(steps, 0) > 0) {
    fail<IoError>("its starts, ends, axes and steps do not fit together");
  }
  for (int i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<int>(axes[i]);
    const Extents whole = whole_shape(call.builder, x);
    const std::int64_t extent = whole.shape[axis];
    const std::int64_t step = steps[i];
    const bool is_unknown = axis == whole.batch_axis;
    const bool reaches_end = ends.shape[i] >= INT32_MAX ||
                             (is_unknown == (i == ends.batch_axis) && ends.shape[i] >= extent);
    if (starts[i] == 0 && step == 1 && reaches_end) continue;
    if (i == ends.batch_axis) fail<MixesSamples>("its end depends on the number of samples");
    x = call.builder.across(x, axis);
    const auto bound = [&](std::int64_t index, std::int64_t least) {
      return std::min(std::max(index < 0 ? index + extent : index, least),
                      step > 0 ? extent : extent - 1);
    };
    const std::int64_t end = bound(ends.shape[i], step > 0 ? 0 : -1);
    Integers indices;
    call.builder.reserve({extent});
    for (std::int64_t j = bound(starts[i], 0); step > 0 ? j < end : j > end; j += step) {
      indices.push_back(j);
    }
    x = call.builder.pick(x, axis, indices);
  }
  return x;
}

Integers wrapped_indices(const Call& call, std::size_t input, std::int64_t extent) {
  Integers indices;
  for (const double index : call.numbers(input)) {
    indices.push_back(wrap_index(to_integer(index), extent, "index"));
  }
  return indices;
}

Value gather_operator(Call& call) {
  const int axis = call.axis(call[0].rank(), 0);
  const Value x = call.builder.across(call[0], axis);
  const Value picked = call.builder.pick(x, axis, wrapped_indices(call, 1, x.shape[axis]));
  Integers shape(x.shape.begin(), x.shape.end());
  shape.insert(shape.erase(shape.begin() + axis), call[1].shape.begin(), call[1].shape.end());
  return viewed(picked, shape, x.batch_axis + (x.batch_axis > axis ? call[1].rank() - 1 : 0));
}

Value feature_extractor(Call& call) {
  const Value x = call[0].rank() < 2 ? unsqueezed(call[0], 0) : call[0];
  return call.builder.pick(x, x.rank() - 1, wrapped_indices(call, 1, x.shape.back()));
}

/// Of a constant, such as a mask that picks columns.
Value non_zero(Call& call) {
  const std::vector<double> values = call.numbers(0);
  const Shape& shape = call[0].shape;
  const Strides strides = row_major_strides(shape);
  const Shape result{shape.size(), std::ssize(values) - std::ranges::count(values, 0)};
  call.builder.reserve(result);
  std::vector<double> indices;
  for (int axis = 0; axis < shape.size(); ++axis) {
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      const std::int64_t index = i / strides[axis] % shape[axis];
      if (values[i] != 0) indices.push_back(static_cast<double>(index));
    }
  }
  return constant(DType::int64, result, std::move(indices));
}

/// Each matrix of `x` with zeros, except on the diagonals from `lowest` to `highest`.
Value banded(Builder& builder, Value x, std::int64_t lowest, std::int64_t highest) {
  if (x.rank() < 2) fail<IoError>("its input must have two dimensions or more");
  for (const int axis : {x.rank() - 2, x.rank() - 1}) x = builder.across(x, axis);
  Integers positions = builder.positions(x.shape, row_major_strides(x.shape));
  const std::int64_t columns = x.shape.back();
  for (std::int64_t& i : positions) {
    const std::int64_t diagonal = i % columns - i / columns % x.shape[x.rank() - 2];
    if (diagonal < lowest || diagonal > highest) i = std::ssize(positions);
  }
  return builder.take({x, constant(x.dtype, {}, {0})}, positions, x.shape, x.batch_axis);
}

Value triangle(Call& call) {
  const std::int64_t k = call.has(1) ? to_integer(call.scalar(1)) : 0;
  const bool is_upper = call.integer("upper", 1) != 0;
  return banded(call.builder, call[0], is_upper ? k : INT64_MIN, is_upper ? INT64_MAX : k);
}

Value eye_like(Call& call) {
  const Value& x = call[0];
  const bool has_dtype = call.attribute("dtype") != nullptr;
  const Value one = constant(has_dtype ? dtype_from(call.integer("dtype")) : x.dtype, {}, {1});
  const std::int64_t k = call.integer("k", 0);
  return banded(call.builder, call.builder.expand(one, x.shape, x.batch_axis), k, k);
}

/// With a fixed batch, an array of zeros is a plain constant until a scatter writes samples to it.
bool gains_batch(const Call& call, const Value& x) {
  return call.builder.batch_size() > 1 && x.is_constant() && x.batch_axis == no_axis &&
         call.has(2) && call[2].batch_axis != no_axis;
}

Value with_batch(Builder& builder, const Value& x, int axis) {
  if (axis >= x.rank()) fail<IoError>("its updates do not fit its indices");
  return builder.batched(x, axis, x.shape[axis] / builder.batch_size());
}

/// The elements of the first input that the indices in the second address, and their shape.
std::pair<Integers, Extents> addressed_along_axis(Call& call, Value& x) {
  Builder& b = call.builder;
  const int axis = call.axis(x.rank(), 0);
  if (gains_batch(call, x)) x = with_batch(b, x, call[2].batch_axis);
  x = b.across(x, axis);
  if (call[1].rank() != x.rank()) fail<IoError>("its operands differ in rank");
  if (x.batch_axis != no_axis) {
    call.inputs[1] = b.batched(call[1], x.batch_axis, x.shape[x.batch_axis]);
    call.inputs[1]->batch_axis = no_axis;
  }
  const Shape shape = call[1].shape;
  Strides strides = row_major_strides(x.shape);
  const std::int64_t stride = std::exchange(strides[axis], 0);
  for (int i = 0; i < x.rank(); ++i) {
    if (i != axis && shape[i] > x.shape[i]) fail<IoError>("its indices exceed its input's shape");
  }
  Integers positions = b.positions(shape, strides);
  const Integers indices = wrapped_indices(call, 1, x.shape[axis]);
  for (std::size_t i = 0; i < positions.size(); ++i) positions[i] += indices[i] * stride;
  return {positions, {shape, x.batch_axis}};
}

/// One sample's tuples, from those of a fixed batch that each have their sample's index in
/// `column`.
Value tuples_of_a_sample(Builder& builder, const Value& tuples, int column) {
  const std::int64_t length = tuples.shape.back();
  const std::int64_t per_sample = tuples.size() / builder.batch_size();
  std::vector<double> values = tuples.values.to_vector();
  for (std::int64_t i = column; i < tuples.size(); i += length) {
    if (to_integer(std::exchange(values[i], 0)) != i / per_sample) return tuples;
  }
  Value one = builder.batched(constant(tuples.dtype, tuples.shape, std::move(values)), 0,
                              tuples.shape[0] / builder.batch_size());
  one.symbols.resize(static_cast<std::size_t>(per_sample));
  for (std::int64_t i = column; i < per_sample; i += length) one.symbols[i] = Symbol::sample_index;
  return one;
}

/// The same for tuples of indices.
std::pair<Integers, Extents> addressed_by_tuples(Call& call, Value& x) {
  if (call.integer("batch_dims", 0) != 0) fail<Unsupported>("it has batch_dims");
  Value tuples = call[1];
  if (!tuples.is_constant()) fail<Unsupported>("its indices depend on the samples' values");
  if (tuples.rank() == 0 || tuples.shape.back() < 1 || tuples.shape.back() > x.rank()) {
    fail<IoError>("its indices do not fit its input");
  }
  const auto length = static_cast<int>(tuples.shape.back());
  if (gains_batch(call, x)) {
    const int inner_axis = call[2].batch_axis - (tuples.rank() - 1);
    x = with_batch(call.builder, x, inner_axis < 0 ? 0 : length + inner_axis);
  }
  // Tuples may run through the batch, each addressing its own sample.
  if (x.batch_axis != no_axis && x.batch_axis < length && tuples.rank() > 1 &&
      call.builder.batch_size() > 1 && tuples.shape[0] % call.builder.batch_size() == 0) {
    tuples = tuples_of_a_sample(call.builder, tuples, x.batch_axis);
  }
  const bool follows_batch = tuples.batch_axis != no_axis && !tuples.symbols.empty();
  if (follows_batch) {
    if (x.batch_axis == no_axis || x.batch_axis >= length || x.shape[x.batch_axis] != 1 ||
        tuples.batch_axis == tuples.rank() - 1) {
      fail<MixesSamples>("it works across the samples of a batch");
    }
  } else {
    call.numbers(1);
    if (x.batch_axis != no_axis && x.batch_axis < length) x = call.builder.across(x, x.batch_axis);
  }
  Extents result{std::span(tuples.shape.begin(), tuples.shape.end() - 1),
                 follows_batch ? tuples.batch_axis : no_axis};
  for (int axis = length; axis < x.rank(); ++axis) {
    if (axis == x.batch_axis) result.batch_axis = result.shape.size();
    result.shape.push_back(x.shape[axis]);
  }
  call.builder.reserve(result.shape);
  const std::int64_t inner = extent_of(x.shape, length, x.rank());
  Integers positions;
  for (std::int64_t first = 0; first < tuples.size(); first += length) {
    std::int64_t start = 0;
    for (int axis = 0; axis < length; ++axis) {
      if (tuples.symbol(first + axis) !=
          (axis == x.batch_axis ? Symbol::sample_index : Symbol::none)) {
        fail<MixesSamples>("it works across the samples of a batch");
      }
      const std::int64_t index = to_integer(tuples.values[first + axis]);
      start = start * x.shape[axis] + wrap_index(index, x.shape[axis], "index");
    }
    for (std::int64_t i = 0; i < inner; ++i) positions.push_back(start * inner + i);
  }
  return {positions, result};
}

template <auto Addressed>
Value gather_by(Call& call) {
  Value x = call[0];
  const auto [positions, extents] = Addressed(call, x);
  return call.builder.take({x}, positions, extents.shape, extents.batch_axis);
}

/// The function that a scatter's reduction names, and the number that leaves others as they are.
std::pair<Binary, double> scatter_reduction(std::string_view name) {
  if (name == "add") return {Binary::add, 0};
  if (name == "mul") return {Binary::multiply, 1};
  if (name == "min") return {Binary::min, HUGE_VAL};
  if (name != "max") fail<Unsupported>("its reduction is '{}'", name);
  return {Binary::max, -HUGE_VAL};
}

/// In rounds, each of which has at most one update for each element.
Value scatter_reducing(Builder& builder, Value x, const Integers& targets, const Value& updates,
                       std::string_view reduction) {
  const auto [function, neutral] = scatter_reduction(reduction);
  const std::int64_t none = std::ssize(targets);
  Integers used(static_cast<std::size_t>(builder.reserve(x.shape)));
  std::vector<Integers> rounds;
  for (std::int64_t i = 0; i < none; ++i) {
    const std::int64_t round = used[targets[i]]++;
    if (round == std::ssize(rounds)) rounds.emplace_back(builder.reserve(x.shape), none);
    rounds[round][targets[i]] = i;
  }
  const std::vector sources{updates, constant(x.dtype, {}, {neutral})};
  for (const Integers& round : rounds) {
    x = builder.apply(function, x, builder.take(sources, round, x.shape, x.batch_axis));
  }
  return x;
}

template <auto Addressed>
Value scatter_by(Call& call) {
  Builder& b = call.builder;
  Value x = call[0];
  const auto [targets, extents] = Addressed(call, x);
  Value updates = call[2];
  if (updates.rank() != extents.shape.size()) fail<IoError>("its updates do not fit its indices");
  if (extents.batch_axis != no_axis) {
    updates = b.batched(updates, extents.batch_axis, extents.shape[extents.batch_axis]);
  } else if (updates.batch_axis != no_axis) {
    updates = b.across(updates, updates.batch_axis);
  }
  if (updates.shape != extents.shape) fail<IoError>("its updates do not fit its indices");
  if (const std::string_view name = call.text("reduction", "none"); name != "none") {
    return scatter_reducing(b, x, targets, updates, name);
  }
  Integers positions = b.positions(x.shape, row_major_strides(x.shape));
  for (std::int64_t i = 0; i < std::ssize(targets); ++i) {
    positions[targets[i]] = std::ssize(positions) + i;
  }
  return b.take({x, updates}, positions, x.shape, x.batch_axis);
}

Value pad(Call& call) {
  Value x = call[0];
  const Integers pads = required_list(call, "pads", 1);
  const std::string_view mode = call.text("mode", "constant");
  const double value = call.has(2) ? call.scalar(2) : call.number("value", 0);
  Integers every(x.rank());
  std::iota(every.begin(), every.end(), 0);
  const Dims axes = axes_in(call.list("axes", 3).value_or(every), x.rank());
  if (std::ssize(pads) != 2 * axes.size()) fail<IoError>("it needs two pads for each axis");
  for (int i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<int>(axes[i]);
    const std::int64_t before = pads[i];
    const std::int64_t after = pads[axes.size() + i];
    if (before == 0 && after == 0) continue;
    // Negative pads crop first.
    const std::int64_t first = std::max<std::int64_t>(-before, 0);
    const std::int64_t extent = x.shape[axis] - first + std::min<std::int64_t>(after, 0);
    if (extent <= 0 && mode != "constant") fail<Unsupported>("it has a tensor with no elements");
    const auto source = [&](std::int64_t index) -> std::int64_t {
      if (mode == "constant") return index < extent ? index : -1;
      if (mode == "edge") return std::clamp<std::int64_t>(index, 0, extent - 1);
      if (mode == "wrap") return (index % extent + extent) % extent;
      if (mode != "reflect") fail<Unsupported>("its mode is '{}'", mode);
      const std::int64_t period = std::max<std::int64_t>(2 * extent - 2, 1);
      const std::int64_t phase = std::abs(index) % period;
      return std::min(phase, period - phase);
    };
    x = call.builder.across(x, axis);
    Integers indices(
        static_cast<std::size_t>(call.builder.reserve({before + x.shape[axis] + after})));
    for (std::int64_t j = 0; j < std::ssize(indices); ++j) {
      const std::int64_t index = source(j - before - first);
      indices[j] = index < 0 ? index : first + index;
    }
    x = call.builder.pick(x, axis, indices, constant(x.dtype, {}, {value}));
  }
  return x;
}

Value identity(Call& call) {
  // Exporters share equal weights this way, and under a new name they are trained apart.
  Value x = call[0];
  x.name.clear();
  return x;
}

}  // namespace

Operators shape_operators() {
  return {
      {"Constant", constant_operator},
      {"ConstantOfShape", constant_of_shape},
      {"Shape", shape_operator},
      {"Size", size_operator},
      {"Range", range_operator},
      {"Identity", identity},
      {"Reshape", reshape_operator},
      {"Flatten", flatten},
      {"Squeeze", squeeze},
      {"Unsqueeze", unsqueeze},
      {"Transpose", transpose_operator},
      {"Expand", expand_operator},
      {"Tile", tile},
      {"Concat", [](Call& c) { return c.builder.concatenate(c.all(), c.axis(c[0].rank())); }},
      {"Split", split},
      {"SplitToSequence", split_to_sequence},
      {"SequenceConstruct", [](Call& c) { return sequence_of(c.builder, c.all()); }},
      {"SequenceAt", sequence_at},
      {"Slice", slice_operator},
      {"Gather", gather_operator},
      {"GatherElements", gather_by<addressed_along_axis>},
      {"GatherND", gather_by<addressed_by_tuples>},
      {"ScatterElements", scatter_by<addressed_along_axis>},
      {"ScatterND", scatter_by<addressed_by_tuples>},
      {"Pad", pad},
      {"NonZero", non_zero},
      {"Trilu", triangle},
      {"EyeLike", eye_like},
      {"ai.onnx.ml.ArrayFeatureExtractor", feature_extractor},
  };
}

}  // namespace cohort::detail::surrogate::onnx
