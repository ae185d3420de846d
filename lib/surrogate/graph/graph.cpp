#include "surrogate/graph/graph.hpp"

#include <algorithm>
#include <numeric>

namespace cohort::detail::surrogate {

NodeId Graph::add(Node node) {
  nodes.push_back(std::move(node));
  return static_cast<NodeId>(nodes.size() - 1);
}

ConstantId Graph::add_constant(Constant constant) {
  constants.push_back(std::move(constant));
  return static_cast<ConstantId>(constants.size() - 1);
}

NodeId Graph::input(std::int64_t width) { return inputs.emplace_back(add({Op::input, width})); }

NodeId Graph::repeat(ConstantId constant, std::int64_t width) {
  return add({.op = Op::constant, .width = width, .constant = constant});
}

NodeId Graph::fill(double value, std::int64_t width) {
  return repeat(add_constant({Array(std::vector{value}), {}, {}}), width);
}

NodeId Graph::linear(NodeId x, const Layer& layer) {
  const std::int64_t runs = width(x) / layer.depth;
  return add({.op = Op::linear, .width = runs * layer.width, .operands = {x}, .layer = layer});
}

NodeId Graph::apply(Unary function, NodeId x) {
  return add({.op = Op::unary, .width = width(x), .operands = {x}, .unary = function});
}

NodeId Graph::apply(Binary function, NodeId a, NodeId b) {
  return add({.op = Op::binary, .width = width(a), .operands = {a, b}, .binary = function});
}

NodeId Graph::select(NodeId condition, NodeId a, NodeId b) {
  return add({Op::select, width(a), {condition, a, b}});
}

NodeId Graph::gather(std::vector<NodeId> operands, Indices indices) {
  const std::int64_t count = std::ssize(indices);
  if (count == width(operands[0]) && indices[0] == 0 && are_consecutive(indices)) {
    return operands[0];
  }
  return add({.op = Op::gather,
              .width = count,
              .operands = std::move(operands),
              .indices = std::move(indices)});
}

NodeId Graph::join(std::vector<NodeId> operands) {
  std::size_t total = 0;
  for (const NodeId operand : operands) total += width(operand);
  Indices indices(total);
  std::iota(indices.begin(), indices.end(), 0);
  return gather(std::move(operands), std::move(indices));
}

NodeId Graph::slice(NodeId x, std::int64_t first, std::int64_t width) {
  Indices indices(static_cast<std::size_t>(width));
  std::iota(indices.begin(), indices.end(), static_cast<std::int32_t>(first));
  return gather({x}, std::move(indices));
}

NodeId Graph::reduce(Binary function, NodeId x, std::int64_t width) {
  if (width == nodes[x].width) return x;
  return add({.op = Op::reduce, .width = width, .operands = {x}, .binary = function});
}

NodeId Graph::stretch(NodeId x, std::int64_t width) {
  const std::int64_t length = width / nodes[x].width;
  Indices indices(static_cast<std::size_t>(width));
  for (std::int64_t i = 0; i < width; ++i) indices[i] = static_cast<std::int32_t>(i / length);
  return gather({x}, std::move(indices));
}

std::vector<bool> Graph::live_nodes() const {
  std::vector<bool> live(nodes.size());
  for (const NodeId output : outputs) live[output] = true;
  for (std::size_t id = nodes.size(); id-- > 0;) {
    if (!live[id]) continue;
    for (const NodeId operand : nodes[id].operands) live[operand] = true;
  }
  return live;
}

bool are_consecutive(const Indices& indices) {
  const auto jumps = [](std::int32_t a, std::int32_t b) { return b != a + 1; };
  return std::ranges::adjacent_find(indices, jumps) == indices.end();
}

}  // namespace cohort::detail::surrogate
