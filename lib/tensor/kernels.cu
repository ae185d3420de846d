#include "tensor/distributions.hpp"
#include "tensor/elementwise.cuh"
#include "tensor/row_reduction.cuh"
#include "tensor/scatter_kernels.hpp"

namespace cohort {

namespace gpu = detail::gpu;
using namespace kernels;

template struct kernels::DeviceFunction<Add, 2>;
template struct kernels::DeviceFunction<Subtract, 2>;
template struct kernels::DeviceFunction<Multiply, 2>;
template struct kernels::DeviceFunction<Divide, 2>;

#define COHORT_REAL_KERNELS(T)                                          \
  template struct kernels::DeviceReduction<Sum, T, T>;                  \
  template struct kernels::DeviceReduction<Max<T>, T, T>;               \
  template struct kernels::DeviceReduction<ArgMax<T>, std::int64_t, T>; \
  template struct gpu::ForEach<ScatterElement<T, Add>>;                 \
  template struct gpu::ForEach<ScatterElement<T, Maximum>>;             \
  template struct gpu::ForEach<ScatterElement<T, Replace>>;             \
  template struct gpu::ForEach<DrawInto<Uniform, T>>;                   \
  template struct gpu::ForEach<DrawInto<Normal, T>>
COHORT_REAL_KERNELS(float);
COHORT_REAL_KERNELS(double);

template struct kernels::DeviceReduction<FirstInvalidIndex, std::int64_t, std::int64_t>;
template struct gpu::Map<gpu::Typed<ZeroIfOutOfRange, std::int64_t>>;
template struct gpu::ForEach<ScatterElement<std::int64_t, Replace>>;
template struct gpu::ForEach<Enumerate>;
template struct gpu::ForEach<SortRuns>;
template struct gpu::ForEach<MergeRuns>;
template struct gpu::ForEach<CountDistinct>;
template struct gpu::ForEach<ListDistinct>;

}  // namespace cohort
