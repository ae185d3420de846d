// Products, reductions and normalisations.

#include <algorithm>
#include <numeric>
#include <span>

#include "core/error/report.hpp"
#include "surrogate/onnx/operators.hpp"

namespace cohort::detail::surrogate::onnx {
namespace {

/// Products of two values that both vary run element by element, which suits only small ones.
constexpr std::int64_t most_varying_products = 1 << 14;

/// A tensor with a letter for each axis, as in Einstein's notation.
struct Labelled {
  int axis(char label) const { return static_cast<int>(labels.find(label)); }
  bool has(char label) const { return labels.find(label) != std::string::npos; }
  std::int64_t extent(char label) const { return value.shape[axis(label)]; }

  Value value;
  std::string labels;
};

/// With its axes in the order of `labels`, and an extent of 1 for those that it lacks.
Value arranged(Builder& builder, Labelled x, const std::string& labels) {
  Dims order;
  for (const char label : labels) {
    if (!x.has(label)) x = {unsqueezed(x.value, x.value.rank()), x.labels + label};
    order.push_back(x.axis(label));
  }
  return builder.permute(x.value, order);
}

Value contract(Builder& builder, Labelled a, Labelled b, const std::string& out);

/// For constant weights that differ along an axis of the result, as in an ensemble.
Value contract_each(Builder& builder, const Labelled& a, const Labelled& b, const std::string& out,
                    char label) {
  const auto without = [&](std::string labels) { return labels.erase(labels.find(label), 1); };
  const auto part = [&](const Labelled& x, std::int64_t index) {
    const Value slice = builder.slice(x.value, x.axis(label), index % x.extent(label), 1);
    Labelled result{squeezed(builder, slice, {x.axis(label)}), without(x.labels)};
    result.value.name =
        x.extent(label) == 1 ? x.value.name : fmt::format("{}[{}]", x.value.name, index);
    return result;
  };
  if (b.extent(label) == 1) return contract(builder, a, part(b, 0), out);
  if (a.extent(label) != 1 && a.extent(label) != b.extent(label)) {
    fail<IoError>("its operands differ in shape");
  }
  const auto axis = static_cast<int>(out.find(label));
  std::vector<Value> parts;
  // The extent comes from the file, so nothing is reserved before the builder has checked it.
  // NOLINTBEGIN(performance-inefficient-vector-operation)
  for (std::int64_t i = 0; i < b.extent(label); ++i) {
    parts.push_back(unsqueezed(contract(builder, part(a, i), part(b, i), without(out)), axis));
  }
  // NOLINTEND(performance-inefficient-vector-operation)
  return builder.concatenate(parts, axis);
}

/// Multiplies, and sums over the labels that `out` lacks.
Value contract(Builder& builder, Labelled a, Labelled b, const std::string& out) {
  if (a.value.size() == 0 || b.value.size() == 0) {
    fail<Unsupported>("it has a tensor with no elements");
  }
  if (a.value.is_constant()) std::swap(a, b);
  const auto is_kept = [&](char label) { return out.find(label) != std::string::npos; };
  std::string rows;
  std::string summed;
  std::string columns;
  bool is_linear = !a.value.is_constant() && b.value.is_constant() && b.value.batch_axis == no_axis;
  for (const char label : a.labels) {
    if (is_linear && is_kept(label) && b.has(label))
      return contract_each(builder, a, b, out, label);
    (is_kept(label) ? rows : summed) += label;
  }
  for (const char label : b.labels) {
    if (!a.has(label)) (is_kept(label) ? columns : summed) += label;
  }
  for (const char label : summed) {
    is_linear = is_linear && a.has(label) && b.has(label) && a.extent(label) == b.extent(label);
  }

  const auto row_rank = static_cast<int>(rows.size());
  if (is_linear) {
    Value x = arranged(builder, a, rows + summed);
    if (x.batch_axis >= row_rank) x = builder.across(x, x.batch_axis);
    const std::int64_t depth = extent_of(x.shape, row_rank, x.rank());
    Shape shape = std::span(x.shape.begin(), rows.size());
    Shape flat = shape;
    flat.push_back(depth);
    for (const char label : columns) shape.push_back(b.extent(label));
    const Value matrix =
        viewed(arranged(builder, b, summed + columns), {depth, b.value.size() / depth}, no_axis);
    const Value product = builder.linear(viewed(x, flat, x.batch_axis), matrix);
    return arranged(builder, {viewed(product, shape, product.batch_axis), rows + columns}, out);
  }
  const Value left = arranged(builder, a, out + summed);
  const Value products = builder.apply(Binary::multiply, left, arranged(builder, b, out + summed));
  if (!products.is_constant() && !summed.empty() && products.size() > most_varying_products) {
    fail<Unsupported>(
        "it takes {} products of values that vary with the sample, over the limit of {}",
        products.size(), most_varying_products);
  }
  Dims axes;
  for (int axis = static_cast<int>(out.size()); axis < products.rank(); ++axis)
    axes.push_back(axis);
  return squeezed(builder, builder.reduce(Binary::add, products, axes), axes);
}

/// Labels for the last `count` of the axes that broadcast.
std::string broadcast_labels(int count) {
  const std::string all = "01234567";
  return all.substr(all.size() - std::clamp(count, 0, Dims::capacity));
}

Value matrix_product(Builder& builder, const Value& a, const Value& b) {
  if (a.rank() == 0 || b.rank() == 0) fail<IoError>("it cannot multiply a scalar");
  const std::string rows = a.rank() > 1 ? "m" : "";
  const std::string columns = b.rank() > 1 ? "n" : "";
  const Labelled left{a, broadcast_labels(a.rank() - 2) + rows + "k"};
  const Labelled right{b, broadcast_labels(b.rank() - 2) + "k" + columns};
  for (const Labelled& x : {left, right}) builder.across(x.value, x.axis('k'));
  if (left.extent('k') != right.extent('k')) {
    fail<IoError>("it cannot multiply {} by {}", to_string(a.shape), to_string(b.shape));
  }
  return contract(builder, left, right,
                  broadcast_labels(std::max(a.rank(), b.rank()) - 2) + rows + columns);
}

Dims axes_from(int first, int rank) {
  Dims axes;
  for (int axis = first; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

Value gemm(Call& call) {
  Builder& b = call.builder;
  const auto matrix = [&](std::size_t input, std::string_view transposes) {
    const Value& x = call[input];
    if (call.integer(transposes, 0) == 0 || x.rank() < 2) return x;
    Dims order = axes_from(0, x.rank());
    std::swap(order[x.rank() - 2], order.back());
    return b.permute(x, order);
  };
  const auto scaled = [&](const Value& x, double factor) {
    return factor == 1 ? x : b.apply(Binary::multiply, x, factor);
  };
  if (call[1].rank() != 2) fail<IoError>("input 1 must be a matrix");
  const Value left = matrix(0, "transA");
  Value product = scaled(matrix_product(b, left, matrix(1, "transB")), call.number("alpha", 1));
  const double beta = call.number("beta", 1);
  if (!call.has(2) || beta == 0) return product;
  return b.apply(Binary::add, product, scaled(trainable(call[2]), beta));
}

Value einsum(Call& call) {
  std::string equation(call.text("equation", ""));
  std::erase(equation, ' ');
  const auto labels_of = [](std::string term, int ellipsis_rank) {
    if (const std::size_t dots = term.find("..."); dots != std::string::npos) {
      term.replace(dots, 3, broadcast_labels(ellipsis_rank));
    }
    for (const char label : term) {
      if (std::ranges::count(term, label) > 1) fail<Unsupported>("it takes a diagonal");
    }
    return term;
  };
  const std::size_t arrow = equation.find("->");
  std::string terms = equation.substr(0, arrow) + ',';
  std::vector<Labelled> operands;
  std::string all;
  for (const Value& x : call.all()) {
    const std::string term = terms.substr(0, terms.find(','));
    terms.erase(0, term.size() + 1);
    if (term.size() > Dims::capacity + 3) fail<IoError>("its equation does not fit its operands");
    operands.push_back({x, labels_of(term, x.rank() + 3 - static_cast<int>(term.size()))});
    if (std::ssize(operands.back().labels) != x.rank()) {
      fail<IoError>("its equation does not fit its operands");
    }
    all += operands.back().labels;
  }
  std::string implicit;
  int ellipsis_rank = 0;
  for (char label = '0'; label <= 'z'; ++label) {
    const auto count = std::ranges::count(all, label);
    const bool broadcasts = label <= '7' && count > 0;
    if (broadcasts) ++ellipsis_rank;
    if (broadcasts || count == 1) implicit += label;
  }
  const std::string out =
      arrow == std::string::npos ? implicit : labels_of(equation.substr(arrow + 2), ellipsis_rank);
  if (out.find_first_not_of(all) != std::string::npos) {
    fail<IoError>("its equation does not fit its operands");
  }
  if (operands.size() == 1) operands.push_back({constant(call[0].dtype, {}, {1}), ""});
  // From the left, keeping the labels that the result or a later operand has.
  Labelled left = operands[0];
  for (std::size_t i = 1; i + 1 < operands.size(); ++i) {
    std::string later = out;
    for (std::size_t j = i + 1; j < operands.size(); ++j) later += operands[j].labels;
    std::string kept;
    for (const char label : left.labels + operands[i].labels) {
      if (later.find(label) != std::string::npos && kept.find(label) == std::string::npos) {
        kept += label;
      }
    }
    left = {contract(call.builder, left, operands[i], kept), kept};
  }
  return contract(call.builder, left, operands.back(), out);
}

template <Binary Function>
Value reduced(Builder& b, const Value& x, const Dims& axes) {
  return b.reduce(Function, x, axes);
}

Value mean_over(Builder& b, const Value& x, const Dims& axes) {
  const Value sum = b.reduce(Binary::add, x, axes);
  const std::int64_t count = x.size() / std::max<std::int64_t>(sum.size(), 1);
  return b.apply(Binary::divide, sum, static_cast<double>(count));
}

Value sum_of_squares(Builder& b, const Value& x, const Dims& axes) {
  return b.reduce(Binary::add, b.apply(Binary::multiply, x, x), axes);
}

Value l1_norm(Builder& b, const Value& x, const Dims& axes) {
  return b.reduce(Binary::add, b.apply(Unary::abs, x), axes);
}

Value l2_norm(Builder& b, const Value& x, const Dims& axes) {
  const Value sum = sum_of_squares(b, x, axes);
  // At zero the root's gradient is infinite, and this choice drops it, as PyTorch does.
  const Value is_zero = b.apply(Binary::equal, sum, 0.0);
  return b.apply(Unary::sqrt, b.select(is_zero, constant(sum.dtype, {}, {0}), sum));
}

Value log_of_sum(Builder& b, const Value& x, const Dims& axes) {
  return b.apply(Unary::log, b.reduce(Binary::add, x, axes));
}

Value log_sum_exp(Builder& b, const Value& x, const Dims& axes) {
  const Value largest = b.reduce(Binary::max, x, axes);
  // An infinite shift would give NaN.
  const Value is_finite = b.apply(Binary::equal, b.apply(Binary::multiply, largest, 0.0), 0.0);
  const Value shift = b.select(is_finite, largest, constant(x.dtype, {}, {0}));
  const Value terms = b.apply(Unary::exp, b.apply(Binary::subtract, x, shift));
  return b.apply(Binary::add, log_of_sum(b, terms, axes), shift);
}

template <Value (*Reduce)(Builder&, const Value&, const Dims&)>
Value reduction(Call& call) {
  const Value& x = call[0];
  Dims axes = axes_in(call.list("axes", 1).value_or(Integers{}), x.rank());
  if (call.integer("noop_with_empty_axes", 0) == 0 && axes.empty()) axes = axes_from(0, x.rank());
  Value result = Reduce(call.builder, x, axes);
  return call.integer("keepdims", 1) != 0 ? result : squeezed(call.builder, result, axes);
}

template <bool Logarithm>
Value softmax_operator(Call& call) {
  Builder& b = call.builder;
  const Value& x = call[0];
  const bool flattens = call.opset < 13;
  const int axis = call.axis(x.rank(), flattens ? 1 : -1);
  const Dims axes = flattens ? axes_from(axis, x.rank()) : Dims{axis};
  const Value shifted = b.apply(Binary::subtract, x, b.reduce(Binary::max, x, axes));
  const Value terms = b.apply(Unary::exp, shifted);
  if (Logarithm) return b.apply(Binary::subtract, shifted, log_of_sum(b, terms, axes));
  return b.apply(Binary::divide, terms, b.reduce(Binary::add, terms, axes));
}

Value inverse_deviation(Call& call, const Value& variance) {
  Builder& b = call.builder;
  const Value padded = b.apply(Binary::add, variance, call.number("epsilon", 1e-5F));
  return b.apply(Binary::divide, 1.0, b.apply(Unary::sqrt, padded));
}

/// Divides by the root mean square, and makes its inverse a further output.
Value rms_scaled(Call& call, const Value& x, const Dims& axes) {
  Builder& b = call.builder;
  call.attribute("stash_type");  // Nothing here is narrower than float32.
  const Value variance = mean_over(b, b.apply(Binary::multiply, x, x), axes);
  return b.apply(Binary::multiply, x,
                 call.further_outputs.emplace_back(inverse_deviation(call, variance)));
}

Value standardized(Call& call, const Dims& axes) {
  const Value mean = call.further_outputs.emplace_back(mean_over(call.builder, call[0], axes));
  return rms_scaled(call, call.builder.apply(Binary::subtract, call[0], mean), axes);
}

/// An input with a number for each channel, shaped to broadcast along axis 1 of the first input.
Value by_channel(const Call& call, std::size_t input) {
  Value x = call[input];
  while (x.rank() < call[0].rank() - 1) x = unsqueezed(x, x.rank());
  return x;
}

Value affine_by_channel(Call& call, const Value& x) {
  const Value scaled = call.builder.apply(Binary::multiply, x, trainable(by_channel(call, 1)));
  return call.builder.apply(Binary::add, scaled, trainable(by_channel(call, 2)));
}

Value layer_norm(Call& call) {
  const int rank = call[0].rank();
  const Value x = standardized(call, axes_from(call.axis(rank, -1), rank));
  Value scaled = call.builder.apply(Binary::multiply, x, trainable(call[1]));
  return call.has(2) ? call.builder.apply(Binary::add, scaled, trainable(call[2])) : scaled;
}

Value rms_norm(Call& call) {
  const int rank = call[0].rank();
  const Value x = rms_scaled(call, call[0], axes_from(call.axis(rank, -1), rank));
  return call.builder.apply(Binary::multiply, x, trainable(call[1]));
}

Value batch_norm(Call& call) {
  call.attribute("momentum");
  if (call.integer("training_mode", 0) != 0 || call.output_count > 1) {
    fail<MixesSamples>("it is in training mode, and so takes statistics of the batch");
  }
  Builder& b = call.builder;
  const Value centred = b.apply(Binary::subtract, call[0], by_channel(call, 3));
  return affine_by_channel(
      call, b.apply(Binary::multiply, centred, inverse_deviation(call, by_channel(call, 4))));
}

Value lp_norm(Call& call) {
  Builder& b = call.builder;
  const Dims axes{call.axis(call[0].rank(), -1)};
  const Value norm = (call.integer("p", 2) == 1 ? l1_norm : l2_norm)(b, call[0], axes);
  const Value is_zero = b.apply(Binary::equal, norm, 0.0);
  return b.apply(Binary::divide, call[0], b.select(is_zero, constant(norm.dtype, {}, {1}), norm));
}

Value dropout(Call& call) {
  call.attribute("ratio");
  call.attribute("seed");
  if (call.has(2) && call.scalar(2) != 0 && !(call.has(1) && call.scalar(1) == 0)) {
    fail<Unsupported>("it is in training mode, and so draws random numbers");
  }
  const Value& x = call[0];
  if (call.output_count > 1) {
    call.further_outputs = {
        call.builder.expand(constant(DType::boolean, {}, {1}), x.shape, x.batch_axis)};
  }
  return x;
}

/// In steps that double their reach.
Value cumulative_sum(Call& call) {
  Builder& b = call.builder;
  Value x = call[0];
  const auto axis = static_cast<int>(wrap_index(to_integer(call.scalar(1)), x.rank()));
  if (axis == x.batch_axis) fail<MixesSamples>("it combines the samples of a batch");
  const std::int64_t direction = call.integer("reverse", 0) != 0 ? 1 : -1;
  const std::int64_t extent = b.reserve({x.shape[axis]});
  const auto shifted = [&](std::int64_t distance) {
    Integers indices(static_cast<std::size_t>(extent));
    std::iota(indices.begin(), indices.end(), direction * distance);
    std::ranges::replace_if(
        indices, [&](std::int64_t index) { return index >= extent; }, -1);
    return b.pick(x, axis, indices, constant(x.dtype, {}, {0}));
  };
  if (call.integer("exclusive", 0) != 0) x = shifted(1);
  for (std::int64_t reach = 1; reach < extent; reach *= 2) {
    x = b.apply(Binary::add, x, shifted(reach));
  }
  return x;
}

/// The operators that scikit-learn's exporter writes hold their numbers in attributes.
Value listed_in(Call& call, std::string_view name, double fallback) {
  const AttributeProto* const found = call.attribute(name);
  if (found == nullptr) return constant(DType::float32, {1}, {fallback});
  Value list = constant(DType::float32, {found->numbers.size()}, found->numbers);
  list.name = name;
  return list;
}

Value feature_scaler(Call& call) {
  Builder& b = call.builder;
  const Value centred = b.apply(Binary::subtract, call[0], listed_in(call, "offset", 0));
  return b.cast(b.apply(Binary::multiply, centred, listed_in(call, "scale", 1)), DType::float32);
}

Value linear_regressor(Call& call) {
  Builder& b = call.builder;
  if (call.text("post_transform", "NONE") != "NONE") fail<Unsupported>("it has a post_transform");
  const Value x = call[0].rank() == 1 ? unsqueezed(call[0], 0) : call[0];
  const Value coefficients = listed_in(call, "coefficients", 0);
  const std::int64_t targets = std::max<std::int64_t>(call.integer("targets", 1), 1);
  const Value weight = viewed(coefficients, {targets, coefficients.size() / targets}, no_axis);
  const Value product = matrix_product(b, x, b.permute(weight, {1, 0}));
  return b.cast(b.apply(Binary::add, product, listed_in(call, "intercepts", 0)), DType::float32);
}

}  // namespace

Operators layer_operators() {
  return {
      {"MatMul", [](Call& c) { return matrix_product(c.builder, c[0], c[1]); }},
      {"Gemm", gemm},
      {"Einsum", einsum},
      {"ReduceSum", reduction<reduced<Binary::add>>},
      {"ReduceProd", reduction<reduced<Binary::multiply>>},
      {"ReduceMin", reduction<reduced<Binary::min>>},
      {"ReduceMax", reduction<reduced<Binary::max>>},
      {"ReduceMean", reduction<mean_over>},
      {"ReduceSumSquare", reduction<sum_of_squares>},
      {"ReduceL1", reduction<l1_norm>},
      {"ReduceL2", reduction<l2_norm>},
      {"ReduceLogSum", reduction<log_of_sum>},
      {"ReduceLogSumExp", reduction<log_sum_exp>},
      {"GlobalAveragePool",
       [](Call& c) { return mean_over(c.builder, c[0], axes_from(2, c[0].rank())); }},
      {"CumSum", cumulative_sum},
      {"Softmax", softmax_operator<false>},
      {"LogSoftmax", softmax_operator<true>},
      {"LayerNormalization", layer_norm},
      {"RMSNormalization", rms_norm},
      {"BatchNormalization", batch_norm},
      {"InstanceNormalization",
       [](Call& c) { return affine_by_channel(c, standardized(c, axes_from(2, c[0].rank()))); }},
      {"LpNormalization", lp_norm},
      {"Dropout", dropout},
      {"ai.onnx.ml.Scaler", feature_scaler},
      {"ai.onnx.ml.LinearRegressor", linear_regressor},
  };
}

}  // namespace cohort::detail::surrogate::onnx
