#include "core/array/map.hpp"

#include <algorithm>
#include <cstring>

namespace cohort::detail::inline core {
namespace {

std::int64_t width_of(const Operand& operand) {
  return static_cast<std::int64_t>(size_of(operand.layout->dtype()));
}

template <std::size_t Width>
void copy_elements(std::byte* to, std::int64_t to_step, const std::byte* from,
                   std::int64_t from_step, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i)
    std::memcpy(to + i * to_step, from + i * from_step, Width);
}

void copy_elements(std::int64_t width, std::byte* to, std::int64_t to_step, const std::byte* from,
                   std::int64_t from_step, std::int64_t count) {
  switch (width) {
    case 1: return copy_elements<1>(to, to_step, from, from_step, count);
    case 2: return copy_elements<2>(to, to_step, from, from_step, count);
    case 4: return copy_elements<4>(to, to_step, from, from_step, count);
    case 8: return copy_elements<8>(to, to_step, from, from_step, count);
    default: return copy_elements<16>(to, to_step, from, from_step, count);
  }
}

void run_staged(std::span<const Operand> operands, const Axis& row, const Pointers& starts,
                InnerLoop loop, const void* body) {
  constexpr std::int64_t block = 256;
  alignas(64) std::array<std::array<std::byte, block * 16>, max_operands> stages;
  for (std::int64_t done = 0; done < row.extent; done += block) {
    const std::int64_t count = std::min(block, row.extent - done);
    Pointers data{};
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const std::int64_t width = width_of(operands[i]);
      data[i] = starts[i] + done * row.steps[i];
      if (row.steps[i] == width) continue;
      const bool still_staged = row.steps[i] == 0 && done > 0;
      if (!still_staged)
        copy_elements(width, stages[i].data(), width, data[i], row.steps[i], count);
      data[i] = stages[i].data();
    }
    loop(body, data.data(), count);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (!operands[i].written || data[i] != stages[i].data()) continue;
      const std::int64_t width = width_of(operands[i]);
      copy_elements(width, starts[i] + done * row.steps[i], row.steps[i], data[i], width, count);
    }
  }
}

}  // namespace

LoopNest plan_loop_nest(std::span<const Operand> operands) {
  const Shape& shape = operands[0].layout->shape();
  LoopNest nest;
  for (int back = 1; back <= shape.size(); ++back) {
    Axis axis{shape[shape.size() - back], {}};
    if (axis.extent == 1) continue;
    bool merges = nest.depth > 0;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Layout& layout = *operands[i].layout;
      const int dim = layout.ndim() - back;
      if (dim >= 0 && layout.shape()[dim] != 1) {
        axis.steps[i] = layout.strides()[dim] * width_of(operands[i]);
      }
      if (merges) {
        const Axis& inner = nest.axes[nest.depth - 1];
        merges = axis.steps[i] == inner.steps[i] * inner.extent;
      }
    }
    if (merges) {
      nest.axes[nest.depth - 1].extent *= axis.extent;
    } else {
      nest.axes[nest.depth++] = axis;
    }
  }
  return nest;
}

void walk(std::span<const Operand> operands, InnerLoop loop, const void* body) {
  const std::int64_t count = operands[0].layout->numel();
  if (count == 0) return;
  Pointers data{};
  bool flat = true;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    data[i] = operands[i].data;
    flat = flat && operands[i].layout->is_contiguous() && operands[i].layout->numel() == count;
  }
  if (flat) return loop(body, data.data(), count);

  const LoopNest nest = plan_loop_nest(operands);
  const Axis& row = nest.axes[0];
  bool packed = true;
  for (std::size_t i = 0; i < operands.size(); ++i) packed &= row.steps[i] == width_of(operands[i]);

  std::array<std::int64_t, Dims::capacity> index{};
  for (std::int64_t done = 0; done < count; done += row.extent) {
    if (packed) {
      loop(body, data.data(), row.extent);
    } else {
      run_staged(operands, row, data, loop, body);
    }
    for (std::size_t level = 1; level < nest.depth; ++level) {
      const Axis& axis = nest.axes[level];
      const bool wraps = ++index[level] == axis.extent;
      const std::int64_t moves = wraps ? 1 - axis.extent : 1;
      for (std::size_t i = 0; i < operands.size(); ++i) data[i] += moves * axis.steps[i];
      if (!wraps) break;
      index[level] = 0;
    }
  }
}

}  // namespace cohort::detail::inline core
