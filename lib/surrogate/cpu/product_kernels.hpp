#pragma once

#include "surrogate/cpu/kernels.hpp"
#include "surrogate/cpu/vector.hpp"

namespace cohort::detail::surrogate {
namespace {

/// As many as leave a block of sums in registers, of which AVX-512 and Arm have 32.
#if COHORT_VECTOR_BYTES == 64 || defined(__aarch64__)
inline constexpr int panel_vectors = 4;
#else
inline constexpr int panel_vectors = 2;
#endif

template <class T>
constexpr std::int64_t panel_width = panel_vectors* lanes<T>;

template <class T>
struct Product {
  Panels<T> panels;
  const T* in;
  T* out;
  std::int64_t rows;
  bool rectify;
};

/// Computes a block of results in registers. More vectors than a panel has span several panels.
/// Meanwhile it draws `ahead_step` numbers for each input, from `ahead`, into the cache.
template <int Rows, int Vectors, class T>
COHORT_INLINE void compute_block(const Product<T>& product, std::int64_t row, std::int64_t column,
                                 std::int64_t stride, const T* ahead = nullptr,
                                 std::int64_t ahead_step = 0) {
  using V = Vector<T>;
  const std::int64_t depth = product.panels.depth;
  const T* const in = product.in + row * depth;
  const T* panel = product.panels.weights + column * depth;

  V sums[Rows][Vectors];
#pragma GCC unroll 8
  for (int v = 0; v < Vectors; ++v) {
    const V bias = load(product.panels.bias + column + v * lanes<T>);
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) sums[r][v] = bias;
  }
  for (std::int64_t k = 0; k < depth; ++k, panel += stride) {
    // Smaller blocks are bound by their loads, to which prefetches would add.
    if constexpr (Rows == kernel_rows && Vectors == panel_vectors) {
      __builtin_prefetch(ahead + k * ahead_step, 0, 2);
    }
    V weights[Vectors];
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      weights[v] =
          load(panel + v / panel_vectors * depth * panel_width<T> + v % panel_vectors * lanes<T>);
    }
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const V factor = splat<V>(in[r * depth + k]);
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) sums[r][v] = fma(factor, weights[v], sums[r][v]);
    }
  }
  const std::int64_t width = product.panels.width;
  T* const out = product.out + row * width + column;
  const V low = splat<V>(product.rectify ? 0 : -__builtin_inf());
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v)
      store(out + r * width + v * lanes<T>, at_least(sums[r][v], low));
  }
}

/// All rows of the panel at `column`. `next` is the full panel that follows it in time, if any.
template <int Vectors, class T>
[[gnu::noinline]] void compute_panel(const Product<T>& product, std::int64_t column,
                                     std::int64_t stride, const T* next) {
  if constexpr (Vectors > 1) {
    if (product.panels.width - column <= (Vectors - 1) * lanes<T>) {
      return compute_panel<Vectors - 1>(product, column, stride, next);
    }
  }
  std::int64_t row = 0;
  if (const std::int64_t blocks = product.rows / kernel_rows; blocks > 0) {
    // The blocks share the fetching of the next panel, whose first block would wait for memory.
    const std::int64_t step = next != nullptr ? panel_width<T> / blocks : 0;
    const T* ahead = next != nullptr ? next : product.panels.weights;
    for (; row < blocks * kernel_rows; row += kernel_rows, ahead += step * product.panels.depth) {
      compute_block<kernel_rows, Vectors>(product, row, column, stride, ahead, step);
    }
  }
  if (product.rows - row >= 4) {
    compute_block<4, Vectors>(product, row, column, stride);
    row += 4;
  } else if (product.rows - row >= 2) {
    compute_block<2, Vectors>(product, row, column, stride);
    row += 2;
  }
  if (row < product.rows) compute_block<1, Vectors>(product, row, column, stride);
}

template <class T>
void multiply_tile(const Panels<T>& panels, const T* in, T* out, std::int64_t rows, bool rectify) {
  const Product<T> product{panels, in, out, rows, rectify};
  const std::int64_t full = panels.width - panels.width % panel_width<T>;
  const auto panel_at = [&](std::int64_t column) {
    return column < full ? panels.weights + column * panels.depth : nullptr;
  };
  // The partial panel goes first, since its last vector runs over into the next row.
  if (full < panels.width) {
    compute_panel<panel_vectors>(product, full, panels.last_stride, panel_at(0));
  }
  std::int64_t column = 0;
  // One row of one panel has too few sums to hide the latency of an addition.
  constexpr int wide = 8;
  for (; rows == 1 && column + wide * lanes<T> <= full; column += wide * lanes<T>) {
    compute_block<1, wide>(product, 0, column, panel_width<T>);
  }
  for (; column < full; column += panel_width<T>) {
    compute_panel<panel_vectors>(product, column, panel_width<T>,
                                 panel_at(column + panel_width<T>));
  }
}

/// The dot products of some rows with the weights of some inputs, from `first` on. Reading the
/// same panels as the forward product saves a transposed copy of them.
template <int Rows, int Inputs, class T>
COHORT_INLINE void compute_adjoint_block(const Panels<T>& panels, const T* in, T* out,
                                         std::int64_t first) {
  using V = Vector<T>;
  const std::int64_t width = panels.width;
  V sums[Rows][Inputs][line_vectors]{};
  const auto add = [&](std::int64_t column, int part, auto keep) __attribute__((always_inline)) {
    const std::int64_t start = column & -panel_width<T>;
    const std::int64_t stride =
        start + panel_width<T> <= width ? panel_width<T> : panels.last_stride;
    const T* const weights =
        panels.weights + start * panels.depth + first * stride + column - start;
#pragma GCC unroll 4
    for (int r = 0; r < Rows; ++r) {
      const V factors = keep(load(in + r * width + column));
#pragma GCC unroll 4
      for (int k = 0; k < Inputs; ++k) {
        sums[r][k][part] = fma(factors, keep(load(weights + k * stride)), sums[r][k][part]);
      }
    }
  };
  std::int64_t column = 0;
  while (column + line_lanes<T> <= width) {
#pragma GCC unroll 4
    for (int part = 0; part < line_vectors; ++part, column += lanes<T>) {
      add(column, part, [](V x) { return x; });
    }
  }
#pragma GCC unroll 4
  for (int part = 0; part < line_vectors; ++part, column += lanes<T>) {
    if (column < width) add(column, part, [&](V x) { return first_lanes(x, width - column, V{}); });
  }
#pragma GCC unroll 4
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int k = 0; k < Inputs; ++k) {
      out[r * panels.depth + first + k] =
          fold_line<T>(sums[r][k], [](auto a, auto b) { return a + b; });
    }
  }
}

template <int Inputs, class T>
void compute_adjoint_inputs(const Panels<T>& panels, const T* in, T* out, std::int64_t rows,
                            std::int64_t first) {
  constexpr int block_rows = line_vectors == 1 ? 4 : 1;
  for (; rows >= block_rows; rows -= block_rows) {
    compute_adjoint_block<block_rows, Inputs>(panels, in, out, first);
    in += block_rows * panels.width;
    out += block_rows * panels.depth;
  }
  for (; rows > 0; --rows, in += panels.width, out += panels.depth) {
    compute_adjoint_block<1, Inputs>(panels, in, out, first);
  }
}

template <class T>
void multiply_adjoint_tile(const Panels<T>& panels, const T* in, T* out, std::int64_t rows) {
  std::int64_t k = 0;
  for (; k + 4 <= panels.depth; k += 4) compute_adjoint_inputs<4>(panels, in, out, rows, k);
  for (; k < panels.depth; ++k) compute_adjoint_inputs<1>(panels, in, out, rows, k);
}

}  // namespace
}  // namespace cohort::detail::surrogate
