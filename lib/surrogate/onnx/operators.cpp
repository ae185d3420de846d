#include "surrogate/onnx/operators.hpp"

#include <algorithm>

#include "core/error/report.hpp"

namespace cohort::detail::surrogate::onnx {

const Value& Call::operator[](std::size_t input) const {
  if (!has(input)) fail<IoError>("it lacks input {}", input);
  if (inputs[input]->items) fail<Unsupported>("input {} is a sequence", input);
  return *inputs[input];
}

std::vector<Value> Call::all() const {
  std::vector<Value> values{(*this)[0]};
  for (std::size_t i = 1; i < inputs.size(); ++i) values.push_back((*this)[i]);
  return values;
}

const std::vector<Value>& Call::sequence(std::size_t input) const {
  if (!has(input) || !inputs[input]->items) fail<IoError>("input {} must be a sequence", input);
  return *inputs[input]->items;
}

std::vector<double> Call::numbers(std::size_t input) const {
  const Value& x = (*this)[input];
  if (!x.is_constant()) fail<Unsupported>("input {} depends on the samples' values", input);
  if (!x.symbols.empty() || (x.batch_axis != no_axis && builder.batch_size() != 1)) {
    fail<MixesSamples>("input {} depends on the number of samples", input);
  }
  builder.reserve(x.shape);
  return x.values.to_vector();
}

double Call::scalar(std::size_t input) const {
  const std::vector<double> values = numbers(input);
  if (values.size() != 1) fail<IoError>("input {} must be one number", input);
  return values[0];
}

const AttributeProto* Call::attribute(std::string_view name) {
  asked.push_back(name);
  const auto found = std::ranges::find(attributes, name, &AttributeProto::name);
  return found == attributes.end() ? nullptr : &*found;
}

double Call::number(std::string_view name, std::optional<double> fallback) {
  const AttributeProto* const found = attribute(name);
  if (found == nullptr && fallback) return *fallback;
  if (found == nullptr || found->numbers.size() != 1) {
    fail<IoError>("it needs a number for the attribute '{}'", name);
  }
  return found->numbers[0];
}

std::int64_t Call::integer(std::string_view name, std::optional<double> fallback) {
  return to_integer(number(name, fallback));
}

std::string_view Call::text(std::string_view name, std::string_view fallback) {
  const AttributeProto* const found = attribute(name);
  return found == nullptr ? fallback : found->bytes;
}

std::optional<Integers> Call::list(std::string_view name, std::size_t input) {
  const AttributeProto* const found = attribute(name);
  if (found == nullptr && !has(input)) return {};
  const std::vector<double> values = found != nullptr ? found->numbers : numbers(input);
  Integers integers(values.size());
  std::ranges::transform(values, integers.begin(), to_integer);
  return integers;
}

int Call::axis(int rank, std::optional<double> fallback) {
  return static_cast<int>(wrap_index(integer("axis", fallback), rank));
}

Value value_of(const TensorProto& tensor, ModelFiles& files) {
  return {.dtype = dtype_from(tensor.type),
          .shape = tensor.dims,
          .values = files.values_of(tensor),
          .name = std::string(tensor.name)};
}

Value sequence_of(Builder& builder, std::vector<Value> tensors) {
  for (const Value& x : tensors) {
    if (x.items) fail<IoError>("a sequence cannot hold another");
    builder.reserve({(sizeof(Value) + x.name.size() + x.symbols.size()) / sizeof(double)});
  }
  return {.items = std::make_shared<const std::vector<Value>>(std::move(tensors))};
}

Dims axes_in(const Integers& axes, int rank) {
  Dims wrapped;
  for (const std::int64_t given : axes) {
    const std::int64_t axis = wrap_index(given, rank);
    if (std::ranges::count(wrapped, axis) > 0) fail<IoError>("it repeats axis {}", axis);
    wrapped.push_back(axis);
  }
  return wrapped;
}

Value squeezed(const Builder& builder, Value x, const Dims& axes) {
  Shape shape;
  int batch_axis = no_axis;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) > 0) {
      x = builder.across(x, axis);
      continue;
    }
    if (axis == x.batch_axis) batch_axis = shape.size();
    shape.push_back(x.shape[axis]);
  }
  return viewed(x, shape, batch_axis);
}

}  // namespace cohort::detail::surrogate::onnx
