#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/error/namespaces.hpp"
#include "surrogate/graph/array.hpp"
#include "surrogate/graph/functions.hpp"

namespace cohort::detail::surrogate {

using NodeId = std::int32_t;
using ConstantId = std::int32_t;
using Indices = std::vector<std::int32_t>;

inline constexpr ConstantId no_constant = -1;

/// Numbers that all samples share.
struct Constant {
  Array values;
  Shape shape;
  /// The name under which a trainer keeps and changes it. Empty if it is fixed.
  std::string parameter;
  bool keeps_zeros = false;  ///< Whether a trainer leaves the elements that are zero.
};

/// An affine map from `depth` numbers to `width`.
struct Layer {
  ConstantId weight;  ///< [width, depth], or [depth, width] if `is_depth_first`.
  ConstantId bias;    ///< [width], or `no_constant`.
  std::int64_t depth;
  std::int64_t width;
  bool is_depth_first = false;
};

enum class Op : std::uint8_t {
  input,
  constant,  ///< Repeats `constant` to fill the width.
  linear,    ///< Applies `layer` to each run of its depth.
  unary,
  binary,
  select,  ///< The second operand where the first is not 0, and otherwise the third.
  gather,  ///< Picks `indices` from the operands, joined.
  reduce,  ///< Combines equal runs into one number each, by `binary`: add, min or max.
  // Only gradients have these.
  linear_adjoint,  ///< Multiplies by the transpose of `layer`'s weights.
  scatter,         ///< Adds element i to element `indices[i]`, unless that is negative.
};

/// Computes `width` numbers for each sample, from that sample's numbers in earlier nodes.
struct Node {
  Op op;
  std::int64_t width;
  std::vector<NodeId> operands{};
  Unary unary{};
  Binary binary{};
  ConstantId constant = no_constant;
  Layer layer{};
  Indices indices{};
};

/// A model that treats each sample by itself. It has no sample dimension, so it cannot mix them,
/// and no shapes: every value is a flat list. The functions append a node and return it.
struct Graph {
  NodeId add(Node node);
  ConstantId add_constant(Constant constant);

  NodeId input(std::int64_t width);
  NodeId repeat(ConstantId constant, std::int64_t width);
  NodeId fill(double value, std::int64_t width);
  NodeId linear(NodeId x, const Layer& layer);
  NodeId apply(Unary function, NodeId x);
  NodeId apply(Binary function, NodeId a, NodeId b);
  NodeId select(NodeId condition, NodeId a, NodeId b);
  /// Returns the operand itself if the indices leave it as it is.
  NodeId gather(std::vector<NodeId> operands, Indices indices);
  NodeId join(std::vector<NodeId> operands);
  NodeId slice(NodeId x, std::int64_t first, std::int64_t width);
  NodeId reduce(Binary function, NodeId x, std::int64_t width);
  /// Repeats each element, so that they fill `width`. It is the adjoint of a sum.
  NodeId stretch(NodeId x, std::int64_t width);

  std::int64_t width(NodeId node) const { return nodes[node].width; }

  /// For each node, whether an output depends on it.
  std::vector<bool> live_nodes() const;

  std::vector<Constant> constants;
  std::vector<Node> nodes;
  std::vector<NodeId> inputs;
  std::vector<NodeId> outputs;
};

/// Whether each index is one more than the last.
bool are_consecutive(const Indices& indices);

/// The graph with a further input for the gradient by each output, and a further output for the
/// gradient by each input. Its constants start with those of `graph`.
Graph with_gradients(Graph graph);

}  // namespace cohort::detail::surrogate
