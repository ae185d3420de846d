// Reverse-mode differentiation. A gradient is more nodes, so whatever runs a graph runs it too.

#include <numbers>
#include <optional>

#include "surrogate/graph/graph.hpp"

namespace cohort::detail::surrogate {
namespace {

/// A node with operators, so that derivatives read as formulas.
struct Term {
  Term constant(double value) const { return {graph, graph->fill(value, graph->width(id))}; }
  Term of(Unary function) const { return {graph, graph->apply(function, id)}; }
  Term with(Binary function, Term b) const { return {graph, graph->apply(function, id, b.id)}; }
  Term choose(Term a, Term b) const { return {graph, graph->select(id, a.id, b.id)}; }

  Term operator+(Term b) const { return with(Binary::add, b); }
  Term operator-(Term b) const { return with(Binary::subtract, b); }
  Term operator*(Term b) const { return with(Binary::multiply, b); }
  Term operator/(Term b) const { return with(Binary::divide, b); }
  Term operator+(double b) const { return *this + constant(b); }
  Term operator*(double b) const { return *this * constant(b); }
  Term squared() const { return with(Binary::multiply, *this); }
  Term complement() const { return constant(1) - *this; }
  Term is_at_most(double b) const { return with(Binary::less_equal, constant(b)); }

  Graph* graph;
  NodeId id;
};

/// The gradient by x, given the gradient g by y = function(x). Steps have none.
std::optional<Term> unary_gradient(Unary function, Term x, Term y, Term g) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  switch (function) {
    case Unary::relu: return y.is_at_most(0).choose(g.constant(0), g);
    case Unary::tanh: return g * y.squared().complement();
    case Unary::sigmoid: return g * (y * y.complement());
    case Unary::gelu: {
      const Term density = (x.squared() * -0.5).of(Unary::exp) * (inv_sqrtpi / sqrt2);
      return g * (((x * (1 / sqrt2)).of(Unary::erf) + 1) * 0.5 + x * density);
    }
    case Unary::silu: {
      const Term gate = x.of(Unary::sigmoid);
      return g * (gate + y * gate.complement());
    }
    case Unary::softplus: return g * x.of(Unary::sigmoid);
    case Unary::exp: return g * y;
    case Unary::log: return g / x;
    case Unary::sqrt: return g / (y * 2);
    case Unary::erf: return g * ((x.squared() * -1).of(Unary::exp) * (2 * inv_sqrtpi));
    case Unary::abs: return g * x.of(Unary::sign);
    case Unary::sin: return g * x.of(Unary::cos);
    case Unary::cos: return g * x.of(Unary::sin) * -1;
    case Unary::tan: return g * (y.squared() + 1);
    case Unary::asin: return g / x.squared().complement().of(Unary::sqrt);
    case Unary::acos: return g / x.squared().complement().of(Unary::sqrt) * -1;
    case Unary::atan: return g / (x.squared() + 1);
    case Unary::sinh: return g * x.of(Unary::cosh);
    case Unary::cosh: return g * x.of(Unary::sinh);
    case Unary::asinh: return g / (x.squared() + 1).of(Unary::sqrt);
    case Unary::acosh: return g / (x.squared() + -1).of(Unary::sqrt);
    case Unary::atanh: return g / x.squared().complement();
    case Unary::to_float32: return g;
    case Unary::sign:
    case Unary::floor:
    case Unary::ceil:
    case Unary::round: break;
  }
  return {};
}

/// The same by a, or else by b. At a tie of `min` or `max`, a gets it all, as in a clip.
std::optional<Term> binary_gradient(Binary function, bool by_a, Term a, Term b, Term y, Term g) {
  switch (function) {
    case Binary::add: return g;
    case Binary::subtract: return by_a ? g : g * -1;
    case Binary::multiply: return g * (by_a ? b : a);
    case Binary::divide: return by_a ? g / b : g * (y / b) * -1;
    case Binary::pow: {
      const Term zero = g.constant(0);
      const Term slope = by_a ? b * a.with(Binary::pow, b + -1) : y * a.of(Unary::log);
      return (by_a ? b : a).choose(g * slope, zero);
    }
    case Binary::fmod: return by_a ? g : g * ((y - a) / b).of(Unary::round);
    case Binary::min:
    case Binary::max: {
      const Term is_a = y.with(Binary::equal, a);
      return by_a ? is_a.choose(g, g.constant(0)) : is_a.choose(g.constant(0), g);
    }
    case Binary::prelu:
      return by_a ? a.is_at_most(0).choose(g * b, g) : g * a.with(Binary::min, a.constant(0));
    case Binary::elu:
      if (by_a) return a.is_at_most(0).choose(g * (y + b), g);
      break;
    case Binary::less:
    case Binary::less_equal:
    case Binary::equal: break;
  }
  return {};
}

/// The gradient by the `width` elements, from `first` on, that a gather's indices refer to.
NodeId gather_gradient(Graph& graph, Indices indices, std::int64_t first, std::int64_t width,
                       NodeId g) {
  const auto unused = static_cast<std::int32_t>(indices.size());
  const std::int64_t length = unused / width;
  Indices readers(static_cast<std::size_t>(width), unused);
  bool repeats = false;
  bool stretches = length * width == unused;
  for (std::int32_t i = 0; i < unused; ++i) {
    const std::int64_t index = indices[i] - first;
    stretches = stretches && index == i / length;
    indices[i] = index >= 0 && index < width ? static_cast<std::int32_t>(index) : -1;
    if (indices[i] < 0) continue;
    repeats = repeats || readers[index] != unused;
    readers[index] = i;
  }
  if (stretches) return graph.reduce(Binary::add, g, width);
  if (!repeats) return graph.gather({g, graph.fill(0, 1)}, std::move(readers));
  return graph.add(
      {.op = Op::scatter, .width = width, .operands = {g}, .indices = std::move(indices)});
}

NodeId reduce_gradient(Graph& graph, const Node& node, NodeId y, NodeId g) {
  const NodeId x = node.operands[0];
  const std::int64_t width = graph.width(x);
  if (node.binary == Binary::add) return graph.stretch(g, width);
  // Equal extremes share it.
  const NodeId is_extreme = graph.apply(Binary::equal, x, graph.stretch(y, width));
  const NodeId count = graph.reduce(Binary::add, is_extreme, node.width);
  const NodeId share = graph.stretch(graph.apply(Binary::divide, g, count), width);
  return graph.apply(Binary::multiply, is_extreme, share);
}

std::optional<Term> operand_gradient(const Node& node, std::size_t operand, Term y, Term g) {
  Graph& graph = *g.graph;
  const auto term = [&](NodeId id) { return Term{&graph, id}; };
  const Term x = term(node.operands[0]);
  const std::int64_t width = graph.width(node.operands[operand]);
  switch (node.op) {
    case Op::linear:
      return term(graph.add(
          {.op = Op::linear_adjoint, .width = width, .operands = {g.id}, .layer = node.layer}));
    case Op::unary: return unary_gradient(node.unary, x, y, g);
    case Op::binary:
      return binary_gradient(node.binary, operand == 0, x, term(node.operands[1]), y, g);
    case Op::select:
      if (operand == 0) return {};
      return operand == 1 ? x.choose(g, g.constant(0)) : x.choose(g.constant(0), g);
    case Op::gather: {
      std::int64_t first = 0;
      for (std::size_t i = 0; i < operand; ++i) first += graph.width(node.operands[i]);
      return term(gather_gradient(graph, node.indices, first, width, g.id));
    }
    case Op::reduce: return term(reduce_gradient(graph, node, y.id, g.id));
    default: return {};
  }
}

}  // namespace

Graph with_gradients(Graph graph) {
  const std::vector<NodeId> inputs = graph.inputs;
  std::vector<bool> varies(graph.nodes.size());
  for (std::size_t id = 0; id < varies.size(); ++id) {
    varies[id] = graph.nodes[id].op == Op::input;
    for (const NodeId operand : graph.nodes[id].operands) {
      if (varies[operand]) varies[id] = true;
    }
  }
  std::vector<std::optional<NodeId>> gradients(varies.size());
  const auto accumulate = [&](NodeId id, NodeId part) {
    gradients[id] = gradients[id] ? graph.apply(Binary::add, *gradients[id], part) : part;
  };
  for (const NodeId output : graph.outputs) accumulate(output, graph.input(graph.width(output)));
  for (auto id = static_cast<NodeId>(varies.size()); id-- > 0;) {
    if (!gradients[id]) continue;
    const Node node = graph.nodes[id];  // A copy, since the list grows.
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      if (!varies[node.operands[i]]) continue;
      const auto part = operand_gradient(node, i, {&graph, id}, {&graph, *gradients[id]});
      if (part) accumulate(node.operands[i], part->id);
    }
  }
  for (const NodeId input : inputs) {
    graph.outputs.push_back(gradients[input] ? *gradients[input]
                                             : graph.fill(0, graph.width(input)));
  }
  return graph;
}

}  // namespace cohort::detail::surrogate
