#include "surrogate/packed_layer.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <algorithm>
#include <cstring>

#include "core/error/report.hpp"
#include "core/os/simd.hpp"
#include "tensor/value_checks.hpp"

namespace cohort::detail::surrogate {
namespace {

// An instruction set gives its vector, how many make a panel, and two operations. The loops below
// are inlined into one function for each, and so compiled for it.

template <class Number>
struct Portable {
  using T = Number;
  using Vector [[gnu::vector_size(16)]] = Number;
  static constexpr int panel_vectors = 2;

  static void add_product(Vector& sum, T factor, const Vector& weights) { sum += factor * weights; }
  static void rectify(Vector& x) { x = x < 0 ? Vector{} : x; }
};

#if defined(__x86_64__)
template <class Number>
struct Avx2 {
  using T = Number;
  using Vector [[gnu::vector_size(32)]] = Number;
  static constexpr int panel_vectors = 2;

  [[gnu::target("avx2,fma")]] static void add_product(Vector& sum, T factor,
                                                      const Vector& weights) {
    if constexpr (std::is_same_v<T, float>) {
      sum = _mm256_fmadd_ps(_mm256_set1_ps(factor), weights, sum);
    } else {
      sum = _mm256_fmadd_pd(_mm256_set1_pd(factor), weights, sum);
    }
  }
  [[gnu::target("avx2,fma")]] static void rectify(Vector& x) { x = x < 0 ? Vector{} : x; }
};

template <class Number>
struct Avx512 {
  using T = Number;
  using Vector [[gnu::vector_size(64)]] = Number;
  static constexpr int panel_vectors = 4;

  [[gnu::target("avx512f")]] static void add_product(Vector& sum, T factor, const Vector& weights) {
    if constexpr (std::is_same_v<T, float>) {
      sum = _mm512_fmadd_ps(_mm512_set1_ps(factor), weights, sum);
    } else {
      sum = _mm512_fmadd_pd(_mm512_set1_pd(factor), weights, sum);
    }
  }
  [[gnu::target("avx512f")]] static void rectify(Vector& x) { x = x < 0 ? Vector{} : x; }
};
#endif

template <class Isa>
constexpr std::int64_t lanes = sizeof(typename Isa::Vector) / sizeof(typename Isa::T);

template <class Isa>
constexpr std::int64_t panel_width = Isa::panel_vectors* lanes<Isa>;

template <class T>
constexpr std::int64_t per_line = 64 / sizeof(T);

/// How far ahead a block fetches its own weights into the first-level cache.
constexpr std::int64_t prefetch_inputs = 8;

/// Weights to draw into the second-level cache while a block computes: `step` numbers for each
/// input.
template <class T>
struct Lookahead {
  const T* first = nullptr;
  std::int64_t step = 0;
};

/// Computes a block of results in registers. More vectors than a panel has span several panels.
template <class Isa, int Rows, int Vectors, class T>
[[gnu::always_inline]] inline void compute_block(const Product<T>& product, std::int64_t row,
                                                 std::int64_t column, Lookahead<T> ahead = {}) {
  using Vector = typename Isa::Vector;
  constexpr int per_panel = std::min(Vectors, Isa::panel_vectors);
  const std::int64_t depth = product.depth;
  const std::int64_t in_stride = product.in_stride;
  const T* const in = product.in + row * in_stride;
  const T* const panel = product.weights + column * depth;

  Vector sums[Rows][Vectors];
#pragma GCC unroll 8
  for (int v = 0; v < Vectors; ++v) {
    Vector bias;
    std::memcpy(&bias, product.bias + column + v * lanes<Isa>, sizeof bias);
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) sums[r][v] = bias;
  }
  for (std::int64_t k = 0; k < depth; ++k) {
    // Smaller blocks are bound by their loads, to which prefetches would add.
    if constexpr (Rows == kernel_rows && Vectors == Isa::panel_vectors) {
      __builtin_prefetch(ahead.first + k * ahead.step, 0, 2);
      const T* const soon = panel + (k + prefetch_inputs) * panel_width<Isa>;
#pragma GCC unroll 8
      for (std::int64_t i = 0; i < panel_width<Isa>; i += per_line<T>) __builtin_prefetch(soon + i);
    }
    Vector weights[Vectors];
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      const std::int64_t place = (v / per_panel * depth + k) * per_panel + v % per_panel;
      Vector loaded;
      std::memcpy(&loaded, panel + place * lanes<Isa>, sizeof loaded);
      weights[v] = loaded;
    }
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        Isa::add_product(sums[r][v], in[r * in_stride + k], weights[v]);
      }
    }
  }
  const bool rectify = product.rectify;
  const std::int64_t width = product.width;
  T* const out = product.out + row * width + column;
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      Vector sum = sums[r][v];
      if (rectify) Isa::rectify(sum);
      std::memcpy(out + r * width + v * lanes<Isa>, &sum, sizeof sum);
    }
  }
}

/// All rows of the panel at `column`. The last panel may be narrower than the rest.
template <class Isa, int Vectors = Isa::panel_vectors, class T>
[[gnu::always_inline]] inline void compute_panel(const Product<T>& product, std::int64_t column) {
  if constexpr (Vectors > 1) {
    if (product.width - column < Vectors * lanes<Isa>) {
      return compute_panel<Isa, Vectors - 1>(product, column);
    }
  }
  std::int64_t row = 0;
  if (const std::int64_t blocks = product.rows / kernel_rows; blocks > 0) {
    // The blocks share the fetching of the next panel, whose first block would wait for memory.
    const std::int64_t next = column + Vectors * lanes<Isa>;
    const std::int64_t columns = std::min(product.width - next, panel_width<Isa>);
    Lookahead<T> ahead{product.weights + next * product.depth, columns / blocks};
    for (; row < blocks * kernel_rows; row += kernel_rows) {
      compute_block<Isa, kernel_rows, Vectors>(product, row, column, ahead);
      ahead.first += ahead.step * product.depth;
    }
  }
  for (; product.rows - row >= 2; row += 2) compute_block<Isa, 2, Vectors>(product, row, column);
  if (row < product.rows) compute_block<Isa, 1, Vectors>(product, row, column);
}

template <class Isa, class T>
[[gnu::always_inline]] inline void compute(const Product<T>& product) {
  std::int64_t column = 0;
  // One row of one panel has too few sums to hide the latency of an addition.
  constexpr int wide = 8;
  for (; product.rows == 1 && column + wide * lanes<Isa> <= product.width;
       column += wide * lanes<Isa>) {
    compute_block<Isa, 1, wide>(product, 0, column);
  }
  for (; column < product.width; column += panel_width<Isa>) compute_panel<Isa>(product, column);
}

template <class T>
[[gnu::flatten]] void compute_portably(const Product<T>& product) {
  compute<Portable<T>>(product);
}

#if defined(__x86_64__)
template <class T>
[[gnu::target("avx2,fma"), gnu::flatten]] void compute_avx2(const Product<T>& product) {
  compute<Avx2<T>>(product);
}

template <class T>
[[gnu::target("avx512f"), gnu::flatten]] void compute_avx512(const Product<T>& product) {
  compute<Avx512<T>>(product);
}
#endif

template <class T>
struct Kernel {
  void (*compute)(const Product<T>&);
  std::int64_t lanes;
  std::int64_t panel_width;
};

template <class T>
Kernel<T> best_kernel() {
#if defined(__x86_64__)
  if (simd_level() == Simd::avx512) {
    return {compute_avx512<T>, lanes<Avx512<T>>, panel_width<Avx512<T>>};
  }
  if (simd_level() == Simd::avx2 && __builtin_cpu_supports("fma")) {
    return {compute_avx2<T>, lanes<Avx2<T>>, panel_width<Avx2<T>>};
  }
#endif
  return {compute_portably<T>, lanes<Portable<T>>, panel_width<Portable<T>>};
}

template <class T>
std::vector<T> values_to_pack(const Tensor& parameter) {
  if (const auto overflow = tensor::describe_overflow(parameter, dtype_of<T>))
    fail("Predictor: a layer's parameter {}", *overflow);
  return parameter.to_vector<T>();
}

}  // namespace

template <class T>
PackedLayer<T>::PackedLayer(const Tensor& weight, const Tensor& bias) : depth_(weight.size(1)) {
  const Kernel<T> kernel = best_kernel<T>();
  const std::int64_t outputs = weight.size(0);
  kernel_ = kernel.compute;
  width_ = (outputs + kernel.lanes - 1) / kernel.lanes * kernel.lanes;
  // The padding keeps the addresses of prefetches within the block.
  const std::int64_t count = width_ * (1 + depth_) + prefetch_inputs * kernel.panel_width;
  memory_ = host_pool().allocate(static_cast<std::size_t>(count) * sizeof(T));
  T* const packed = reinterpret_cast<T*>(memory_.data.get());
  std::fill_n(packed, count, T{0});
  if (bias.defined()) std::ranges::copy(values_to_pack<T>(bias), packed);

  const std::vector<T> values = values_to_pack<T>(weight);
  for (std::int64_t output = 0; output < outputs; ++output) {
    const std::int64_t column = output - output % kernel.panel_width;
    const std::int64_t columns = std::min(kernel.panel_width, width_ - column);
    T* const first = packed + width_ + column * depth_ + (output - column);
    for (std::int64_t k = 0; k < depth_; ++k) first[k * columns] = values[output * depth_ + k];
  }
}

template <class T>
void PackedLayer<T>::multiply(Product<T> product) const noexcept {
  product.bias = reinterpret_cast<const T*>(memory_.data.get());
  product.weights = product.bias + width_;
  product.depth = depth_;
  product.width = width_;
  kernel_(product);
}

template class PackedLayer<float>;
template class PackedLayer<double>;

}  // namespace cohort::detail::surrogate
