#include "surrogate/cpu/program.hpp"

#include <algorithm>

#include "surrogate/cpu/no_traps.hpp"
#include "surrogate/cpu/schedule.hpp"

namespace cohort::detail::surrogate {
namespace {

/// Few enough rows for a tile to stay in the first-level cache, unless the weights do not fit in
/// the second: then fetching them less often matters more.
std::int64_t choose_tile_rows(std::int64_t row_bytes, std::int64_t weight_bytes) {
  constexpr std::int64_t most_bytes = 4 << 20;
  const std::int64_t wanted =
      weight_bytes > 256 << 10
          ? 16 * kernel_rows
          : std::clamp((24 << 10) / row_bytes, 4 * kernel_rows, 16 * kernel_rows);
  const std::int64_t rows = std::clamp<std::int64_t>(most_bytes / row_bytes, 1, wanted);
  return rows < kernel_rows ? rows : rows - rows % kernel_rows;
}

/// `origins` has a run for the start of each operand, as long as that operand.
template <class T>
std::vector<Run<T>> runs_of(const Indices& indices, const std::vector<Run<T>>& origins) {
  std::vector<std::int64_t> starts{0};
  for (const Run<T>& origin : origins) starts.push_back(starts.back() + origin.length);
  std::vector<Run<T>> runs;
  for (std::size_t i = 0; i < indices.size(); i += runs.back().length) {
    const auto operand = std::ranges::upper_bound(starts, indices[i]) - starts.begin() - 1;
    Run<T>& run = runs.emplace_back(origins[operand]);
    run.first += indices[i] - starts[operand];
    run.repeats = i + 1 < indices.size() && indices[i + 1] == indices[i];
    for (run.length = 1; i + run.length < indices.size(); ++run.length) {
      const std::int64_t next = indices[i] + (run.repeats ? 0 : run.length);
      if (indices[i + run.length] != next || next == starts[operand + 1]) break;
    }
  }
  return runs;
}

template <class T>
void scatter_tile(const Indices& indices, const T* in, T* out, std::int64_t rows,
                  std::int64_t width) {
  std::fill_n(out, rows * width, T{0});
  for (std::int64_t row = 0; row < rows; ++row, out += width) {
    for (const std::int32_t index : indices) {
      if (index >= 0) out[index] += *in;
      ++in;
    }
  }
}

}  // namespace

template <class T>
Program<T>::Program(const Graph& graph, PackedConstants<T>& constants)
    : kernels_(best_kernels<T>()) {
  const Schedule schedule(graph);
  constexpr std::int64_t bytes = sizeof(T);
  tile_rows_ = choose_tile_rows(schedule.row_size() * bytes, schedule.weight_count * bytes);
  std::vector<std::int64_t> offsets;
  for (const std::int64_t width : schedule.buffer_widths) {
    constexpr std::int64_t line = slack_bytes / bytes;
    offsets.push_back(scratch_size_);
    scratch_size_ += (width * tile_rows_ + 2 * line - 1) / line * line;
  }
  const auto offset_of = [&](NodeId id) { return offsets[schedule.buffers[id]]; };
  const auto origin_of = [&](NodeId id) -> Run<T> {
    const Node& node = graph.nodes[id];
    const auto length = static_cast<std::int32_t>(node.width);
    if (node.op != Op::constant) return {nullptr, offset_of(id), node.width, length, false};
    return {constants.repeated(graph, node.constant, node.width), 0, 0, length, false};
  };
  for (const NodeId id : graph.inputs) inputs_.push_back(offset_of(id));
  for (const NodeId id : graph.outputs) outputs_.push_back(offset_of(id));

  for (const auto& [id, rectifies] : schedule.steps) {
    const Node& node = graph.nodes[id];
    Step& step = steps_.emplace_back();
    step.op = node.op;
    step.unary = node.unary;
    step.binary = node.binary;
    step.rectifies = rectifies;
    step.width = node.width;
    step.out = offset_of(id);
    if (node.op == Op::constant) {
      step.runs = {origin_of(id)};
      continue;
    }
    if (node.op == Op::gather) {
      std::vector<Run<T>> origins(node.operands.size());
      std::ranges::transform(node.operands, origins.begin(), origin_of);
      step.runs = runs_of(node.indices, origins);
      continue;
    }
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const Node& operand = graph.nodes[node.operands[i]];
      if (operand.op == Op::constant && reads_constants(node.op)) {
        const std::int64_t size = graph.constants[operand.constant].values.size();
        const std::int64_t period = (least_period + size - 1) / size * size;
        step.sources[i].constants = {constants.repeated(graph, operand.constant, period), period};
      } else {
        step.sources[i].offset = offset_of(node.operands[i]);
      }
    }
    if (node.op == Op::linear || node.op == Op::linear_adjoint) {
      step.panels = constants.panels(graph, node.layer);
      step.groups = node.width / (node.op == Op::linear ? node.layer.width : node.layer.depth);
    }
    if (node.op == Op::reduce) step.groups = graph.width(node.operands[0]) / node.width;
    step.indices = node.indices;
  }
}

template <class T>
void Program<T>::run(T* scratch, std::int64_t rows) const noexcept {
  for (const Step& step : steps_) {
    const auto operand = [&](std::size_t index) {
      const Source& source = step.sources[index];
      return source.constants.period > 0 ? source.constants
                                         : Operand<T>{scratch + source.offset, 0};
    };
    const T* const in = scratch + step.sources[0].offset;
    T* const out = scratch + step.out;
    const std::int64_t count = rows * step.width;
    switch (step.op) {
      case Op::linear:
        kernels_.multiply(step.panels, in, out, rows * step.groups, step.rectifies);
        break;
      case Op::linear_adjoint:
        kernels_.multiply_adjoint(step.panels, in, out, rows * step.groups);
        break;
      case Op::unary: kernels_.unary(step.unary, in, out, count); break;
      case Op::binary: kernels_.binary(step.binary, operand(0), operand(1), out, count); break;
      case Op::select: kernels_.select(operand(0), operand(1), operand(2), out, count); break;
      case Op::constant:
      case Op::gather:
        kernels_.gather(step.runs.data(), step.runs.data() + step.runs.size(), scratch, out, rows);
        break;
      case Op::reduce: kernels_.reduce(step.binary, in, out, count, step.groups); break;
      case Op::scatter: scatter_tile(step.indices, in, out, rows, step.width); break;
      case Op::input: break;
    }
  }
}

template <class T>
void evaluate(const Graph& graph, std::int64_t rows, const std::vector<const T*>& inputs,
              const std::vector<T*>& outputs) {
  const NoTraps no_traps;
  PackedConstants<T> constants;
  const Program<T> program(graph, constants);
  const AlignedArray<T> scratch = allocate_aligned<T>(program.scratch_size());
  for (std::int64_t first = 0; first < rows; first += program.tile_rows()) {
    const std::int64_t count = std::min(program.tile_rows(), rows - first);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::int64_t width = graph.width(graph.inputs[i]);
      std::copy_n(inputs[i] + first * width, count * width, scratch.get() + program.inputs()[i]);
    }
    program.run(scratch.get(), count);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const std::int64_t width = graph.width(graph.outputs[i]);
      std::copy_n(scratch.get() + program.outputs()[i], count * width, outputs[i] + first * width);
    }
  }
}

template class Program<float>;
template class Program<double>;
template void evaluate(const Graph&, std::int64_t, const std::vector<const float*>&,
                       const std::vector<float*>&);
template void evaluate(const Graph&, std::int64_t, const std::vector<const double*>&,
                       const std::vector<double*>&);

}  // namespace cohort::detail::surrogate
