#include "nn/embedding_kernels.hpp"
#include "nn/layer_kernels.hpp"
#include "tensor/elementwise.cuh"

namespace cohort {

namespace gpu = detail::gpu;
using namespace kernels;
using Index = std::int64_t;

template struct kernels::DeviceFunction<DropoutFactor, 1>;
template struct kernels::DeviceFunction<NormalizationGradient, 4>;
template struct gpu::Map<gpu::Typed<Affine, Index>>;
template struct gpu::Map<gpu::Typed<OwnerOfEntry, Index>>;
template struct gpu::Map<gpu::Typed<SizeOfBag, Index>>;
template struct gpu::ForEach<ScatterElement<Index, KeepFirst>>;

#define COHORT_REAL_KERNELS(T)                                                                 \
  template struct gpu::Map<gpu::Typed<RunningAverage, T, const T, const Index>>;               \
  template struct gpu::Map<gpu::Typed<StartMaximum, T, const Index>>;                          \
  template struct gpu::Map<gpu::Typed<ArgMaxCandidate, Index, const T, const T, const Index>>; \
  template struct gpu::Map<gpu::Typed<KeepIfWinner, T, const Index, const Index>>
COHORT_REAL_KERNELS(float);
COHORT_REAL_KERNELS(double);

}  // namespace cohort
