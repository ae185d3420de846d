#pragma once

#include <cstdint>

#include "surrogate/graph/functions.hpp"

// The kernels work on tiles: rows of samples, one after another with no gap. They read and write
// whole vectors, so every array must be followed by `slack_bytes` that they may use. A row's
// results do not depend on the other rows, and all instruction sets with a fused multiply-add give
// the same bits.

namespace cohort::detail::surrogate {

inline constexpr std::int64_t slack_bytes = 64;

/// Rows that a product takes at a time. Multiples of it go fastest.
inline constexpr std::int64_t kernel_rows = 6;

/// An affine map's weights, in panels of `Kernels::panel_width` outputs that each run through all
/// inputs.
template <class T>
struct Panels {
  const T* weights;
  const T* bias;
  std::int64_t depth;
  std::int64_t width;
  std::int64_t last_stride;  ///< Between inputs in the last panel, if that is not a full one.
};

/// Constants repeat after no fewer numbers than this, so that loops over them are long.
inline constexpr std::int64_t least_period = 128;

/// An operand of an element-wise kernel: a tile, or constants that repeat every `period` and go on
/// for a vector past it.
template <class T>
struct Operand {
  const T* values;
  std::int64_t period;  ///< 0 for a tile.
};

/// Part of each row of a gather.
template <class T>
struct Run {
  const T* constants;  ///< What `first` counts from, or null for the scratch memory.
  std::int64_t first;
  std::int64_t row_stride;
  std::int32_t length;
  bool repeats;  ///< One element, rather than consecutive ones.
};

template <class T>
struct Kernels {
  const char* name;
  std::int64_t lanes;
  std::int64_t panel_width;
  /// Each result is the bias plus its products in the inputs' order, and then perhaps ReLU.
  void (*multiply)(const Panels<T>& panels, const T* in, T* out, std::int64_t rows, bool rectify);
  void (*multiply_adjoint)(const Panels<T>& panels, const T* in, T* out, std::int64_t rows);
  // These three may write over an operand.
  void (*unary)(Unary function, const T* in, T* out, std::int64_t count);
  void (*binary)(Binary function, Operand<T> a, Operand<T> b, T* out, std::int64_t count);
  void (*select)(Operand<T> condition, Operand<T> a, Operand<T> b, T* out, std::int64_t count);
  void (*gather)(const Run<T>* first, const Run<T>* end, const T* scratch, T* out,
                 std::int64_t rows);
  /// Combines each of `count` runs of `length`.
  void (*reduce)(Binary function, const T* in, T* out, std::int64_t count, std::int64_t length);
};

struct KernelSet {
  Kernels<float> for_float;
  Kernels<double> for_double;
};

extern const KernelSet baseline_kernels;
extern const KernelSet avx2_kernels;
extern const KernelSet avx512_kernels;

}  // namespace cohort::detail::surrogate
