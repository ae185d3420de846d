#include "surrogate/onnx/builder.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "core/error/report.hpp"
#include "surrogate/cpu/program.hpp"

namespace cohort::detail::surrogate::onnx {
namespace {

bool is_comparison(Binary function) {
  return function == Binary::less || function == Binary::less_equal || function == Binary::equal;
}

[[noreturn]] void refuse_batch_size() {
  fail<MixesSamples>("it computes with the number or the order of the samples");
}

/// The symbol of `function(a, b)`, whose number comes from the operands' as usual.
Symbol combined_symbol(Binary function, double a, Symbol of_a, double b, Symbol of_b) {
  using enum Symbol;
  if (of_a == none && of_b == none) return none;
  if (of_a == other || of_b == other) return other;
  const bool are_sizes = of_a == batch_size && of_b == batch_size;
  const Symbol symbol = of_a == none ? of_b : of_a;
  const bool has_plain = of_a == none || of_b == none;
  const double plain = of_a == none ? a : b;
  const double factor = of_a == none ? b : a;
  const bool adds = function == Binary::add || function == Binary::subtract;
  if (symbol == sample_index) {
    if (has_plain && function == Binary::add && plain == 0) return symbol;
    if (has_plain && function == Binary::multiply && plain == 1) return symbol;
    if (function == Binary::less && of_b == none && b <= 0) return none;
  } else if (adds && (are_sizes || (has_plain && plain == 0))) {
    return batch_size;
  } else if (function == Binary::multiply && has_plain) {
    return batch_size;
  } else if (function == Binary::divide && of_a == batch_size && of_b != sample_index &&
             std::fmod(a, b) == 0) {
    return are_sizes ? none : batch_size;
  } else if (is_comparison(function) &&
             (are_sizes || (has_plain && factor > 0 && plain < factor))) {
    return none;
  }
  return other;
}

/// A bound on a node's magnitude, given those of the earlier nodes. It is infinite unless the node
/// is of a kind that keeps integers whole.
double magnitude_bound(const Graph& graph, const Node& node, const std::vector<double>& bounds) {
  double largest = 0;
  if (node.op == Op::constant) {
    const Array& values = graph.constants[node.constant].values;
    for (std::int64_t i = 0; i < values.size(); ++i) {
      largest = std::max(largest, std::abs(values[i]));
    }
  }
  for (const NodeId operand : node.operands) largest = std::max(largest, bounds[operand]);
  if (node.op == Op::constant || node.op == Op::gather || node.op == Op::select) return largest;
  if (node.op != Op::binary && node.op != Op::reduce) return HUGE_VAL;
  if (is_comparison(node.binary)) return 1;
  if (node.binary == Binary::min || node.binary == Binary::max) return largest;
  const double a = bounds[node.operands.front()];
  const double b = bounds[node.operands.back()];
  if (node.op == Op::reduce) {
    return a * static_cast<double>(graph.width(node.operands[0])) / static_cast<double>(node.width);
  }
  if (node.binary == Binary::add || node.binary == Binary::subtract) return a + b;
  return node.binary == Binary::multiply && largest < HUGE_VAL ? a * b : HUGE_VAL;
}

}  // namespace

std::int64_t to_integer(double value) {
  return std::isnan(value) ? 0 : static_cast<std::int64_t>(std::clamp(value, -0x1p53, 0x1p53));
}

std::int64_t wrap_index(std::int64_t index, std::int64_t count, std::string_view what) {
  if (index < -count || index >= count) {
    fail<IoError>("{} {} is out of range for {}", what, index, count);
  }
  return index < 0 ? index + count : index;
}

std::int64_t extent_of(const Shape& shape, int first, int end) {
  return element_count(std::span(shape.begin() + first, shape.begin() + end));
}

Value constant(DType dtype, const Shape& shape, std::vector<double> values) {
  return {.dtype = dtype, .shape = shape, .values = Array(std::move(values))};
}

Value trainable(Value value) {
  value.is_trainable = true;
  return value;
}

Value viewed(Value x, const Shape& shape, int batch_axis) {
  if (element_count(shape) != x.size()) {
    fail<IoError>("{} cannot be reshaped to {}", to_string(x.shape), to_string(shape));
  }
  x.shape = shape;
  x.batch_axis = batch_axis;
  return x;
}

Value unsqueezed(const Value& x, int axis) {
  Integers shape(x.shape.begin(), x.shape.end());
  shape.insert(shape.begin() + axis, 1);
  return viewed(x, shape, x.batch_axis + (x.batch_axis >= axis ? 1 : 0));
}

std::int64_t Builder::reserve(const Shape& shape) {
  if (std::ssize(graph_.nodes) > 8 * limits_.nodes) {
    fail<Unsupported>("the model has more nodes than the limit of {}", limits_.nodes);
  }
  // An empty tensor's other extents count, since loops run over them.
  double count = 1;
  for (const std::int64_t extent : shape) {
    count *= static_cast<double>(std::max<std::int64_t>(extent, 1));
  }
  if (count > static_cast<double>(limits_.elements - reserved_)) {
    fail<Unsupported>("the model's values for one sample pass the limit of {} elements",
                      limits_.elements);
  }
  reserved_ += static_cast<std::int64_t>(count);
  return element_count(shape);
}

Value Builder::input(DType dtype, const Shape& shape, int batch_axis) {
  Value x = with_node({dtype, shape, batch_axis}, graph_.input(reserve(shape)));
  if (dtype != DType::boolean) return x;
  return apply(Binary::equal, apply(Binary::equal, x, 0.0), 0.0);
}

double Builder::largest_magnitude(NodeId id) {
  while (std::ssize(magnitudes_) <= id) {
    magnitudes_.push_back(magnitude_bound(graph_, graph_.nodes[magnitudes_.size()], magnitudes_));
  }
  return magnitudes_[id];
}

Value Builder::with_node(Value result, NodeId node) {
  const DType dtype = result.dtype;
  // Integers that come from flags, such as counts, are exact in float32 while they are small.
  const bool is_exact =
      (dtype == DType::int32 || dtype == DType::int64) && largest_magnitude(node) <= 0x1p24;
  if (dtype != DType::float32 && dtype != DType::float64 && dtype != DType::boolean && !is_exact) {
    fail<Unsupported>("it has samples in {}", to_string(dtype));
  }
  if (dtype == DType::float64) widest_ = dtype;
  return {dtype, result.shape, result.batch_axis, node};
}

ConstantId Builder::constant_of(const Value& x) {
  if (!x.symbols.empty()) refuse_batch_size();
  if (x.size() == 0) fail<Unsupported>("it has a tensor with no elements");
  std::string name = x.is_trainable && is_floating(x.dtype) ? x.name : "";
  std::ranges::replace(name, '.', '/');
  const auto [entry, is_new] =
      constants_.try_emplace({x.values.identity(), x.size(), x.values.stored_rows(), name});
  if (is_new) entry->second = graph_.add_constant({x.values, x.shape, name, x.keeps_zeros});
  return entry->second;
}

NodeId Builder::node_of(const Value& x) {
  return x.is_constant() ? graph_.repeat(constant_of(x), x.size()) : x.node;
}

Value Builder::across(Value x, int axis) const {
  if (x.batch_axis != axis) return x;
  if (batch_size_ != 1) fail<MixesSamples>("it works across the samples of a batch");
  x.batch_axis = no_axis;
  return x;
}

Value Builder::batched(Value x, int axis, std::int64_t extent) {
  if (x.batch_axis != axis) {
    x = across(x, x.batch_axis == no_axis ? axis : x.batch_axis);
    if (batch_size_ > 1 && x.is_constant() && x.shape[axis] % batch_size_ == 0 &&
        x.shape[axis] / batch_size_ == extent) {
      const Value first = slice(x, axis, 0, extent);
      Integers again(static_cast<std::size_t>(reserve({x.shape[axis]})));
      for (std::int64_t i = 0; i < x.shape[axis]; ++i) again[i] = i % extent;
      const Value all = pick(first, axis, again);
      if (all.values.to_vector() == x.values.to_vector()) return viewed(first, first.shape, axis);
    }
    if (batch_size_ != 1) fail<MixesSamples>("it treats the samples of a batch differently");
  }
  if (x.shape[axis] != extent) fail<MixesSamples>("it pairs one sample with others");
  return viewed(x, x.shape, axis);
}

Value Builder::take(const std::vector<Value>& sources, const Integers& indices, const Shape& shape,
                    int batch_axis) {
  Value result{sources.front().dtype, shape, batch_axis};
  if (indices.empty()) return result;
  Integers starts{0};
  for (const Value& source : sources) starts.push_back(starts.back() + source.size());
  if (starts.back() > INT32_MAX) fail<Unsupported>("its operands have over 2^31 elements");
  if (!std::ranges::all_of(sources, &Value::is_constant)) {
    std::vector<NodeId> operands;
    for (const Value& source : sources) {
      // The gradient by a source is as large as it is, however few of its elements are picked.
      if (!source.is_constant()) reserve(source.shape);
      if (source.size() > 0) operands.push_back(node_of(source));
    }
    result.node = graph_.gather(std::move(operands), Indices(indices.begin(), indices.end()));
    return result;
  }
  std::vector<double> values;
  values.reserve(indices.size());
  for (const std::int64_t index : indices) {
    const auto source = std::ranges::upper_bound(starts, index) - starts.begin() - 1;
    const std::int64_t position = index - starts[source];
    if (const Symbol symbol = sources[source].symbol(position); symbol != Symbol::none) {
      result.symbols.resize(indices.size());
      result.symbols[values.size()] = symbol;
    }
    values.push_back(sources[source].values[position]);
  }
  result.keeps_zeros = std::ranges::any_of(sources, &Value::keeps_zeros);
  result.values = Array(std::move(values));
  return result;
}

Integers Builder::positions(const Shape& shape, const Strides& strides) {
  if (reserve(shape) == 0) return {};
  Integers all{0};
  for (int axis = 0; axis < shape.size(); ++axis) {
    Integers longer;
    longer.reserve(all.size() * shape[axis]);
    for (const std::int64_t start : all) {
      for (std::int64_t i = 0; i < shape[axis]; ++i) longer.push_back(start + i * strides[axis]);
    }
    all = std::move(longer);
  }
  return all;
}

Value Builder::pick(const Value& x, int axis, const Integers& indices, const Value& fill) {
  const int batch_axis = across(x, axis).batch_axis;
  Shape shape = x.shape;
  shape[axis] = std::ssize(indices);
  reserve(shape);
  const std::int64_t size = x.size();
  const std::int64_t outer = extent_of(shape, 0, axis);
  const std::int64_t inner = extent_of(shape, axis + 1, shape.size());
  Integers all;
  for (std::int64_t i = 0; i < outer; ++i) {
    for (const std::int64_t index : indices) {
      for (std::int64_t j = 0; j < inner; ++j) {
        all.push_back(index < 0 ? size : (i * x.shape[axis] + index) * inner + j);
      }
    }
  }
  const bool fills = std::ranges::any_of(indices, [](std::int64_t index) { return index < 0; });
  return take(fills ? std::vector{x, fill} : std::vector{x}, all, shape, batch_axis);
}

Value Builder::slice(const Value& x, int axis, std::int64_t first, std::int64_t count) {
  if (count == x.shape[axis]) return x;
  Integers indices(static_cast<std::size_t>(reserve({count})));
  std::iota(indices.begin(), indices.end(), first);
  return pick(x, axis, indices);
}

Value Builder::permute(const Value& x, const Dims& order) {
  const Strides from = row_major_strides(x.shape);
  Shape shape;
  Strides strides;
  Integers moved;  // The axes that have an extent.
  int batch_axis = no_axis;
  for (const std::int64_t axis : order) {
    if (axis == x.batch_axis) batch_axis = shape.size();
    shape.push_back(x.shape[static_cast<int>(axis)]);
    strides.push_back(from[static_cast<int>(axis)]);
    if (shape.back() != 1) moved.push_back(axis);
  }
  if (std::ranges::is_sorted(moved) || x.size() == 0) return viewed(x, shape, batch_axis);
  if (x.is_constant() && x.symbols.empty() && moved.size() == 2) {
    Value result = viewed(x, shape, batch_axis);
    if (x.values.stored_rows() > 0) reserve(shape);
    result.values = x.values.transposed(x.shape[static_cast<int>(moved[1])]);
    return result;
  }
  return take({x}, positions(shape, strides), shape, batch_axis);
}

Value Builder::expand(const Value& x, const Shape& shape, int batch_axis) {
  const int added = shape.size() - x.rank();
  const Strides from = row_major_strides(x.shape);
  Strides strides;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t extent = axis < added ? 1 : x.shape[axis - added];
    if (added < 0 || (extent != 1 && extent != shape[axis])) {
      fail<IoError>("{} does not broadcast to {}", to_string(x.shape), to_string(shape));
    }
    strides.push_back(extent == 1 ? 0 : from[axis - added]);
  }
  if (element_count(shape) == x.size()) return viewed(x, shape, batch_axis);
  return take({x}, positions(shape, strides), shape, batch_axis);
}

Value Builder::concatenate(std::vector<Value> parts, int axis) {
  const int rank = parts.front().rank();
  int batch_axis = no_axis;
  std::int64_t extent = 0;
  for (Value& part : parts) {
    if (part.rank() != rank) fail<IoError>("its operands differ in rank");
    if (parts.size() > 1) part = across(part, axis);
    if (part.batch_axis == no_axis) continue;
    batch_axis = part.batch_axis;
    extent = part.shape[batch_axis];
  }
  Shape shape;
  for (Value& part : parts) {
    if (batch_axis != no_axis) part = batched(part, batch_axis, extent);
    const std::int64_t before = shape.empty() ? 0 : shape[axis];
    if (!shape.empty()) shape[axis] = part.shape[axis];
    if (!shape.empty() && shape != part.shape) fail<IoError>("its operands differ in shape");
    shape = part.shape;
    shape[axis] += before;
  }
  reserve(shape);
  const std::int64_t outer = extent_of(shape, 0, axis);
  Integers indices;
  for (std::int64_t i = 0; i < outer; ++i) {
    std::int64_t start = 0;
    for (const Value& part : parts) {
      const std::int64_t length = part.size() / outer;
      for (std::int64_t j = 0; j < length; ++j) indices.push_back(start + i * length + j);
      start += length * outer;
    }
  }
  return take(parts, indices, shape, batch_axis);
}

/// Gives the operands one rank and one batch axis, and returns the shape of their result.
Value Builder::broadcast(std::vector<Value>& operands) {
  int rank = 0;
  for (const Value& x : operands) rank = std::max(rank, x.rank());
  Value result{operands.back().dtype};
  std::int64_t extent = 0;
  for (Value& x : operands) {
    while (x.rank() < rank) x = unsqueezed(x, 0);
    if (x.batch_axis == no_axis) continue;
    result.batch_axis = x.batch_axis;
    extent = x.shape[x.batch_axis];
  }
  const int axis = result.batch_axis;
  for (Value& x : operands) {
    if (axis == no_axis || (x.batch_axis == no_axis && x.shape[axis] == 1)) continue;
    if (batch_size_ != 1) {
      x = batched(x, axis, extent);
    } else if (x.shape[axis] != extent || (x.batch_axis != axis && x.batch_axis != no_axis)) {
      result.batch_axis = no_axis;
    }
  }
  for (int i = 0; i < rank; ++i) {
    result.shape.push_back(1);
    for (const Value& x : operands) {
      if (x.shape[i] != 1) result.shape.back() = x.shape[i];
    }
  }
  const bool folds = std::ranges::all_of(operands, &Value::is_constant);
  for (Value& x : operands) {
    int first = 0;
    while (first < rank && x.shape[first] == 1) ++first;
    // The kernels repeat a constant that lacks only leading axes.
    const bool repeats =
        std::equal(x.shape.begin() + first, x.shape.end(), result.shape.begin() + first);
    if (folds || result.size() == 0) {
      x = expand(x, result.shape, result.batch_axis);
    } else if (x.is_constant() && repeats) {
      x.node = graph_.repeat(constant_of(x), result.size());
    } else {
      x.node = node_of(x);
      x = expand(x, result.shape, result.batch_axis);
    }
  }
  return result;
}

Value Builder::compute(Value result, const std::vector<Value>& operands, const Emit& emit) {
  const std::int64_t size = reserve(result.shape);
  if (size == 0) return result;
  std::vector<NodeId> nodes;
  if (!std::ranges::all_of(operands, &Value::is_constant)) {
    for (const Value& x : operands) nodes.push_back(node_of(x));
    return with_node(result, emit(graph_, nodes));
  }
  Graph graph;
  std::vector<std::vector<double>> arrays;
  std::vector<const double*> inputs;
  for (const Value& x : operands) {
    if (!x.symbols.empty()) refuse_batch_size();
    if (x.keeps_zeros) result.keeps_zeros = true;
    nodes.push_back(graph.input(x.size()));
    inputs.push_back(arrays.emplace_back(x.values.to_vector()).data());
  }
  graph.outputs = {emit(graph, nodes)};
  std::vector<double> values(static_cast<std::size_t>(size));
  evaluate<double>(graph, 1, inputs, {values.data()});
  for (double& value : values) {
    if (result.dtype == DType::float32) value = static_cast<float>(value);
    if (is_integer(result.dtype)) value = std::trunc(value);
  }
  result.values = Array(std::move(values));
  return result;
}

Value Builder::cast(const Value& x, DType dtype) {
  if (dtype == x.dtype) return x;
  if (dtype == DType::boolean) return apply(Binary::equal, apply(Binary::equal, x, 0.0), 0.0);
  if (is_floating(dtype) && size_of(dtype) == 2) {
    fail<Unsupported>("it rounds to {}", to_string(dtype));
  }
  Value result = x;
  result.dtype = dtype;
  if (!x.symbols.empty()) return result;
  if (!x.is_constant() && is_integer(dtype)) {
    if (is_floating(x.dtype)) fail<Unsupported>("it has samples in {}", to_string(dtype));
    // Flags are exact in any type.
    if (x.dtype == DType::boolean) return result;
  }
  if (dtype == DType::float32 && x.dtype == DType::float64) return apply(Unary::to_float32, result);
  if (!x.is_constant()) return with_node(result, x.node);
  if (is_floating(dtype)) return result;
  return compute({dtype, x.shape, x.batch_axis}, {x}, [](Graph&, const auto& in) { return in[0]; });
}

Value Builder::apply(Unary function, const Value& x) {
  Value plain = x;
  // Exporters take the magnitude of a shape, to turn -1 into 1.
  if (function == Unary::abs) plain.symbols.clear();
  Value result =
      compute({x.dtype, x.shape, x.batch_axis}, {plain},
              [&](Graph& graph, const auto& in) { return graph.apply(function, in[0]); });
  result.symbols = x.symbols;
  return result;
}

bool Builder::is_sigmoid_of(const Value& gate, const Value& x) const {
  if (gate.is_constant() || gate.shape != x.shape || gate.batch_axis != x.batch_axis) return false;
  const Node& node = graph_.nodes[gate.node];
  return node.op == Op::unary && node.unary == Unary::sigmoid && node.operands[0] == x.node;
}

std::optional<Value> Builder::with_bias(const Value& product, const Value& bias) {
  if (product.is_constant() || !bias.is_constant() || bias.batch_axis != no_axis) return {};
  const Node& node = graph_.nodes[product.node];
  const int last = product.rank() - 1;
  if (node.op != Op::linear || node.layer.bias != no_constant || bias.rank() == 0 ||
      bias.rank() > product.rank() || product.batch_axis == last ||
      product.shape[last] != node.layer.width || bias.shape.back() != node.layer.width ||
      bias.size() != node.layer.width) {
    return {};
  }
  Layer layer = node.layer;
  reserve(product.shape);
  layer.bias = constant_of(viewed(trainable(bias), {layer.width}, no_axis));
  return with_node(product, graph_.linear(node.operands[0], layer));
}

Value Builder::apply(Binary function, const Value& a, const Value& b) {
  if (function == Binary::add) {
    if (auto fused = with_bias(a, b)) return *fused;
    if (auto fused = with_bias(b, a)) return *fused;
  }
  if (function == Binary::multiply) {
    if (is_sigmoid_of(b, a)) return apply(Unary::silu, a);
    if (is_sigmoid_of(a, b)) return apply(Unary::silu, b);
  }
  std::vector operands{a, b};
  Value result = broadcast(operands);
  result.dtype = is_comparison(function) ? DType::boolean : a.dtype;
  result.keeps_zeros = function == Binary::multiply && a.size() > 1 && b.size() > 1;
  Value& x = operands[0];
  Value& y = operands[1];
  if (!x.symbols.empty() || !y.symbols.empty()) {
    for (std::int64_t i = 0; i < result.size(); ++i) {
      const Symbol symbol =
          combined_symbol(function, x.values[i], x.symbol(i), y.values[i], y.symbol(i));
      if (symbol == Symbol::none) continue;
      result.symbols.resize(static_cast<std::size_t>(result.size()));
      result.symbols[i] = symbol;
    }
    x.symbols.clear();
    y.symbols.clear();
  }
  return compute(result, operands,
                 [&](Graph& graph, const auto& in) { return graph.apply(function, in[0], in[1]); });
}

Value Builder::apply(Binary function, const Value& a, double b) {
  return apply(function, a, constant(a.dtype, {}, {b}));
}

Value Builder::apply(Binary function, double a, const Value& b) {
  return apply(function, constant(b.dtype, {}, {a}), b);
}

Value Builder::select(const Value& condition, const Value& a, const Value& b) {
  std::vector operands{condition, a, b};
  const Value result = broadcast(operands);
  if (!operands[0].is_constant()) {
    return compute(result, operands,
                   [](Graph& graph, const auto& in) { return graph.select(in[0], in[1], in[2]); });
  }
  if (!condition.symbols.empty()) refuse_batch_size();
  Integers indices(static_cast<std::size_t>(reserve(result.shape)));
  for (std::int64_t i = 0; i < std::ssize(indices); ++i) {
    indices[i] = operands[0].values[i] != 0 ? i : std::ssize(indices) + i;
  }
  Value chosen = take({operands[1], operands[2]}, indices, result.shape, result.batch_axis);
  if (condition.size() > 1) chosen.keeps_zeros = true;
  return chosen;
}

Value Builder::reduce(Binary function, const Value& x, const Dims& axes) {
  const auto is_reduced = [&](int axis) { return std::ranges::count(axes, axis) > 0; };
  // A batch of one too: its file was most likely meant for larger ones.
  if (is_reduced(x.batch_axis)) fail<MixesSamples>("it combines the samples of a batch");
  Value result{x.dtype, x.shape, x.batch_axis};
  Dims order;
  for (const bool reduced : {false, true}) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (is_reduced(axis) != reduced) continue;
      order.push_back(axis);
      if (reduced) result.shape[axis] = 1;
    }
  }
  if (x.size() == 0) {
    const double extreme = function == Binary::min ? HUGE_VAL : -HUGE_VAL;
    const double neutral = function == Binary::add ? 0 : function == Binary::multiply ? 1 : extreme;
    return expand(constant(x.dtype, {}, {neutral}), result.shape, result.batch_axis);
  }
  const std::int64_t count = result.size();
  Value runs = viewed(permute(x, order), {count, x.size() / count}, no_axis);
  if (function != Binary::multiply) {
    return compute(result, {runs}, [&](Graph& graph, const auto& in) {
      return graph.reduce(function, in[0], count);
    });
  }
  // A tree of products, whose gradient is right at zeros too.
  for (std::int64_t length = runs.shape[1]; length > 1; length = runs.shape[1]) {
    const std::int64_t half = length / 2;
    const Value pairs = apply(function, slice(runs, 1, 0, half), slice(runs, 1, half, half));
    runs = concatenate({pairs, slice(runs, 1, 2 * half, length % 2)}, 1);
  }
  return viewed(runs, result.shape, result.batch_axis);
}

Value Builder::linear(const Value& x, const Value& matrix) {
  Value result = across(x, x.rank() - 1);
  Layer layer{no_constant, no_constant, matrix.shape[0], matrix.shape[1], true};
  Value weight = trainable(matrix);
  if (matrix.values.stored_rows() == layer.width) {
    weight.values = matrix.values.as_stored();
    weight.shape = {layer.width, layer.depth};
    layer.is_depth_first = false;
  }
  layer.weight = constant_of(weight);
  result.shape.back() = layer.width;
  reserve(result.shape);
  return with_node(result, graph_.linear(x.node, layer));
}

}  // namespace cohort::detail::surrogate::onnx
