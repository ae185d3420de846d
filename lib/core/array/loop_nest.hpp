#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <cohort/core/view.hpp>

namespace cohort::detail::inline core {

inline constexpr std::size_t max_operands = 5;

struct Operand {
  const Layout* layout;
  std::byte* data;
  bool written;
};

using Pointers = std::array<std::byte*, max_operands>;

/// One loop of the nest: its length, and each operand's step in bytes.
struct Axis {
  std::int64_t extent = 1;
  std::array<std::int64_t, max_operands> steps{};
};

/// The loops from innermost to outermost, with neighbours merged wherever memory allows.
struct LoopNest {
  std::array<Axis, Dims::capacity> axes;
  std::size_t depth = 0;
};

/// The loops over the first operand's shape, to which the others broadcast.
LoopNest plan_loop_nest(std::span<const Operand> operands);

}  // namespace cohort::detail::inline core
