#include "surrogate/cpu/schedule.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace cohort::detail::surrogate {

Schedule::Schedule(const Graph& graph) : buffers(graph.nodes.size(), -1) {
  const std::vector<bool> live = graph.live_nodes();
  const auto reads_buffer = [&](const Node& node, NodeId operand) {
    return graph.nodes[operand].op != Op::constant || !reads_constants(node.op);
  };
  std::vector<int> readers(graph.nodes.size());
  for (const NodeId output : graph.outputs) ++readers[output];
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    for (const NodeId operand : graph.nodes[id].operands) {
      if (live[id] && reads_buffer(graph.nodes[id], operand)) ++readers[operand];
    }
  }
  const std::vector<int> all_readers = readers;

  std::multimap<std::int64_t, std::int32_t> vacant;  // By width.
  const auto take_buffer = [&](std::int64_t width) {
    if (vacant.empty()) {
      buffer_widths.push_back(width);
      return static_cast<std::int32_t>(buffer_widths.size() - 1);
    }
    auto best = vacant.lower_bound(width);
    if (best == vacant.end()) --best;
    const std::int32_t buffer = best->second;
    vacant.erase(best);
    buffer_widths[buffer] = std::max(buffer_widths[buffer], width);
    return buffer;
  };
  for (const NodeId input : graph.inputs) buffers[input] = take_buffer(graph.width(input));

  std::vector<std::size_t> step_of(graph.nodes.size());
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (readers[id] == 0 || node.op == Op::input) continue;
    if (node.op == Op::unary && node.unary == Unary::relu) {
      const NodeId x = node.operands[0];
      if (graph.nodes[x].op == Op::linear && all_readers[x] == 1) {
        steps[step_of[x]].rectifies = true;
        buffers[id] = buffers[x];
        continue;
      }
    }
    std::vector<std::int32_t> freed;
    for (const NodeId operand : node.operands) {
      if (reads_buffer(node, operand) && --readers[operand] == 0) freed.push_back(buffers[operand]);
    }
    const bool is_element_wise =
        node.op == Op::unary || node.op == Op::binary || node.op == Op::select;
    if (is_element_wise && !freed.empty()) {
      buffers[id] = freed.back();
      freed.pop_back();
    } else {
      buffers[id] = take_buffer(node.width);
    }
    for (const std::int32_t buffer : freed) vacant.emplace(buffer_widths[buffer], buffer);
    if (node.op == Op::linear) weight_count += node.layer.depth * node.layer.width;
    step_of[id] = steps.size();
    steps.push_back({id, false});
  }
}

std::int64_t Schedule::row_size() const {
  return std::accumulate(buffer_widths.begin(), buffer_widths.end(), std::int64_t{0});
}

}  // namespace cohort::detail::surrogate
