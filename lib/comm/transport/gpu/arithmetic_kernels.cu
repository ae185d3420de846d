#include "comm/transport/gpu/arithmetic_kernels.hpp"
#include "gpu/kernels.cuh"

namespace cohort::detail::comm {

template struct gpu::ForEach<CombineArrays<std::uint8_t>>;
template struct gpu::ForEach<CombineArrays<std::int16_t>>;
template struct gpu::ForEach<CombineArrays<std::uint16_t>>;
template struct gpu::ForEach<CombineArrays<std::uint32_t>>;
template struct gpu::ForEach<CombineArrays<std::uint64_t>>;
template struct gpu::ForEach<CombineArrays<float>>;
template struct gpu::ForEach<CombineArrays<double>>;
template struct gpu::ForEach<MultiplyComplexArrays<float>>;
template struct gpu::ForEach<MultiplyComplexArrays<double>>;
template struct gpu::ForEach<DivideArray<std::int64_t>>;
template struct gpu::ForEach<DivideArray<std::uint64_t>>;
template struct gpu::ForEach<DivideArray<float>>;
template struct gpu::ForEach<DivideArray<double>>;

}  // namespace cohort::detail::comm
