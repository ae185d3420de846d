#include "surrogate/cpu/packed_constants.hpp"

#include <algorithm>

#include "core/os/simd.hpp"

namespace cohort::detail::surrogate {
namespace {

const KernelSet& best_kernel_set() {
#if defined(__x86_64__)
  if (simd_level() == Simd::avx512) return avx512_kernels;
  if (simd_level() == Simd::avx2 && __builtin_cpu_supports("fma")) return avx2_kernels;
#endif
  return baseline_kernels;
}

template <class T>
constexpr std::int64_t slack_count = slack_bytes / sizeof(T);

}  // namespace

template <class T>
const Kernels<T>& best_kernels() {
  if constexpr (std::is_same_v<T, float>) {
    return best_kernel_set().for_float;
  } else {
    return best_kernel_set().for_double;
  }
}

template <class T>
Panels<T> PackedConstants<T>::panels(const Graph& graph, const Layer& layer) {
  const Kernels<T>& kernels = best_kernels<T>();
  const std::int64_t depth = layer.depth;
  const std::int64_t width = layer.width;
  const std::int64_t full = width - width % kernels.panel_width;
  // Padding aligns the last panel's loads, but is left out where it would add much memory.
  const std::int64_t padding = -width & (kernels.lanes - 1);
  const std::int64_t last_stride = width - full + (2 * padding <= width ? padding : 0);

  const T*& weights = weights_[{layer.weight, depth, layer.is_depth_first}];
  if (weights == nullptr) {
    const std::int64_t count = (full + last_stride) * depth;
    T* const packed = memory_.emplace_back(allocate_aligned<T>(count)).get();
    std::fill(packed + full * depth, packed + count + slack_count<T>, T{0});
    const Array& values = graph.constants[layer.weight].values;
    for (std::int64_t column = 0; column < width; column += kernels.panel_width) {
      const std::int64_t stride = column < full ? kernels.panel_width : last_stride;
      const std::int64_t end = std::min(width, column + stride);
      for (std::int64_t k = 0; k < depth; ++k) {
        T* to = packed + column * depth + k * stride;
        for (std::int64_t i = column; i < end; ++i) {
          *to++ = static_cast<T>(values[layer.is_depth_first ? k * width + i : i * depth + k]);
        }
      }
    }
    weights = packed;
  }
  return {weights, repeated(graph, layer.bias, width), depth, width, last_stride};
}

template <class T>
const T* PackedConstants<T>::repeated(const Graph& graph, ConstantId constant, std::int64_t count) {
  const T*& found = repeated_[{constant, count}];
  if (found != nullptr) return found;
  T* const packed = memory_.emplace_back(allocate_aligned<T>(count)).get();
  const Array zero(std::vector<double>{0.0});
  const Array& values = constant == no_constant ? zero : graph.constants[constant].values;
  for (std::int64_t i = 0; i < count + slack_count<T>; ++i) {
    packed[i] = static_cast<T>(values[i % values.size()]);
  }
  return found = packed;
}

template const Kernels<float>& best_kernels();
template const Kernels<double>& best_kernels();
template class PackedConstants<float>;
template class PackedConstants<double>;

}  // namespace cohort::detail::surrogate
