#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "core/array/loop_nest.hpp"

/// How host code reaches a kernel. It sees only the declarations here; a .cu file includes
/// kernels.cuh, and instantiates them for its functors. Headers with functors stay free of fmt, so
/// that nvcc is quick.
namespace cohort::detail::gpu {

inline constexpr int block_threads = 256;

/// What every CUDA version allows for parameters, less the count of blocks.
inline constexpr std::size_t max_kernel_bytes = 4096 - sizeof(std::int64_t);

/// A kernel is a functor with a type `Shared`, `phases()` and `operator()(thread, phase, shared)`.
/// The threads of a block share `shared`, and all finish one phase before any starts the next. So
/// a kernel needs no CUDA keyword, and the simulated device runs the same index arithmetic.
struct Thread {
  std::int64_t block;
  int lane;  ///< Below `block_threads`.
};

COHORT_HOST_DEVICE constexpr std::int64_t divide_up(std::int64_t count, std::int64_t size) {
  return (count + size - 1) / size;
}

/// Calls `body(index)` for each index below `count`.
template <class Body>
struct ForEach {
  static void run(Stream stream, std::int64_t count, const Body& body);
};

template <class Body>
void for_each(Stream stream, std::int64_t count, const Body& body) {
  ForEach<Body>::run(stream, count, body);
}

// The body of a map has a constant `operands`, `width(operand)` in bytes, and takes the address
// of one element of each operand.

/// Makes such a body of one that takes references of the types `T`.
template <class Body, class... T>
struct Typed {
  static constexpr std::size_t operands = sizeof...(T);
  Body body;

  COHORT_HOST_DEVICE static constexpr std::int64_t width(std::size_t operand) {
    constexpr std::int64_t widths[]{sizeof(T)...};
    return widths[operand];
  }

  COHORT_HOST_DEVICE void operator()(std::byte* const* at) const {
    call(at, std::index_sequence_for<T...>());
  }

  template <std::size_t... I>
  COHORT_HOST_DEVICE void call(std::byte* const* at, std::index_sequence<I...>) const {
    body(*reinterpret_cast<T*>(at[I])...);
  }
};

/// Row i of the second operand goes with row `numbers[i]` of the others, and is left out if there
/// is no such row.
struct RowChoice {
  const std::int64_t* numbers = nullptr;
  std::int64_t rows = 0;   ///< Of the other operands.
  std::int64_t width = 0;  ///< Elements in a row.
  std::array<std::int64_t, max_operands> pitches{};
};

/// The elements that a map visits.
struct Walk {
  std::int64_t count = 0;
  Pointers data{};
  LoopNest nest{};
};

template <class Body>
struct Map {
  static void run(Stream stream, const Walk& walk, const Body& body);
};

/// The same over chosen rows, where `row` walks one of them.
template <class Body>
struct RowMap {
  static void run(Stream stream, const Walk& row, const RowChoice& choice, std::int64_t count,
                  const Body& body);
};

/// Operands that are contiguous, with `count` elements each.
struct ContiguousOperands {
  Pointers data{};
  std::int64_t count = 0;
};

/// A map over many runs, with as many in a launch as its parameters can describe.
template <class Body>
struct MultiMap {
  static void run(Stream stream, std::span<const ContiguousOperands> runs, const Body& body);
};

}  // namespace cohort::detail::gpu
