#pragma once

#include <algorithm>
#include <bit>

#include "gpu/gpu.hpp"
#include "gpu/kernels.cuh"
#include "tensor/reducers.hpp"

namespace cohort::kernels {

using detail::gpu::block_threads;
using detail::gpu::divide_up;

/// How threads share a reduction. A tile has 2^`column_bits` neighbouring columns, so that reads
/// coalesce, with 2^`depth_bits` threads each, and a block takes as many tiles as fit. Where that
/// would leave most of the GPU idle, the extent is cut into parts. It all depends on the shape
/// alone, so every run adds in the same order.
struct Tiling {
  Tiling(Rows rows, bool may_cut) {
    constexpr std::int64_t enough_blocks = 1024;
    const auto bits_for = [](std::int64_t count, std::int64_t most) {
      const auto threads = static_cast<std::uint64_t>(std::clamp<std::int64_t>(count, 1, most));
      return static_cast<int>(std::bit_width(threads - 1));
    };
    column_bits = bits_for(rows.inner, 32);
    depth_bits = bits_for(divide_up(rows.extent, 4), block_threads >> column_bits);
    column_tiles = divide_up(rows.inner, std::int64_t{1} << column_bits);
    if (may_cut) {
      parts = std::clamp<std::int64_t>(rows.extent >> (depth_bits + 4), 1,
                                       divide_up(enough_blocks, blocks(rows)));
    }
    part_extent = divide_up(rows.extent, parts);
  }

  COHORT_HOST_DEVICE int tiles_in_block() const {
    return block_threads >> (column_bits + depth_bits);
  }
  std::int64_t blocks(Rows rows) const {
    return divide_up(rows.outer * parts * column_tiles, tiles_in_block());
  }

  int column_bits = 0;
  int depth_bits = 0;
  std::int64_t column_tiles = 0;
  std::int64_t parts = 1;
  std::int64_t part_extent = 0;
};

/// Each thread folds its share of a column, and each later phase halves the partial results.
template <class Reducer, class Out, class T>
struct ReductionKernel {
  using State = decltype(std::declval<Reducer>().start());
  struct Shared {
    State states[block_threads];
  };

  Reducer reducer;
  Rows rows;
  Tiling tiling;
  const T* in;
  Out* out;
  State* partials;  ///< [outer, parts, inner], written in place of `out` if there are parts.

  COHORT_HOST_DEVICE int phases() const { return tiling.depth_bits + 1; }

  COHORT_HOST_DEVICE void operator()(detail::gpu::Thread thread, int phase, Shared& shared) const {
    const int depth = (thread.lane >> tiling.column_bits) & ((1 << tiling.depth_bits) - 1);
    const int active = 1 << (tiling.depth_bits - phase);
    if (depth >= active) return;
    State& state = shared.states[thread.lane];
    if (phase > 0) {
      state = reducer.merge(state, shared.states[thread.lane + (active << tiling.column_bits)]);
      if (active > 1) return;
    }

    const std::int64_t tile = thread.block * tiling.tiles_in_block() +
                              (thread.lane >> (tiling.column_bits + tiling.depth_bits));
    const std::int64_t strip = tile / tiling.column_tiles;
    const std::int64_t column = ((tile - strip * tiling.column_tiles) << tiling.column_bits) +
                                (thread.lane & ((1 << tiling.column_bits) - 1));
    const std::int64_t outer = strip / tiling.parts;
    const bool exists = outer < rows.outer && column < rows.inner;
    if (phase == 0) {
      state = exists ? fold(outer, strip - outer * tiling.parts, column, depth) : reducer.start();
    }
    if (active > 1 || !exists) return;
    if (tiling.parts > 1) {
      partials[strip * rows.inner + column] = state;
    } else {
      out[outer * rows.inner + column] = static_cast<Out>(reducer.finish(state));
    }
  }

  COHORT_HOST_DEVICE State fold(std::int64_t outer, std::int64_t part, std::int64_t column,
                                int depth) const {
    const std::int64_t begin = part * tiling.part_extent;
    const std::int64_t end =
        rows.extent - begin < tiling.part_extent ? rows.extent : begin + tiling.part_extent;
    State state = reducer.start();
    for (std::int64_t row = begin + depth; row < end; row += 1 << tiling.depth_bits) {
      const T value = in[(outer * rows.extent + row) * rows.inner + column];
      state = reducer.merge(state, reducer.load(value, row));
    }
    return state;
  }
};

/// A reducer whose elements are another's states.
template <class Reducer>
struct OfStates : Reducer {
  template <class State>
  COHORT_HOST_DEVICE static State load(State state, std::int64_t /*position*/) {
    return state;
  }
};

template <class Reducer, class Out, class T>
void DeviceReduction<Reducer, Out, T>::run(Stream stream, const Reducer& reducer, Out* out,
                                           const T* in, Rows rows) {
  using First = ReductionKernel<Reducer, Out, T>;
  using State = typename First::State;
  if (rows.outer == 0 || rows.inner == 0) return;
  const Tiling tiling(rows, true);
  const Rows rest{rows.outer, tiling.parts, rows.inner};
  Block scratch;
  if (tiling.parts > 1) {
    scratch = detail::gpu::allocate(rest.outer * rest.extent * rest.inner * sizeof(State), stream);
  }
  auto* partials = reinterpret_cast<State*>(scratch.data.get());
  detail::gpu::launch(stream, tiling.blocks(rows), First{reducer, rows, tiling, in, out, partials});
  if (tiling.parts == 1) return;

  using Second = ReductionKernel<OfStates<Reducer>, Out, State>;
  const Tiling whole(rest, false);
  detail::gpu::launch(stream, whole.blocks(rest),
                      Second{{reducer}, rest, whole, partials, out, nullptr});
}

}  // namespace cohort::kernels
