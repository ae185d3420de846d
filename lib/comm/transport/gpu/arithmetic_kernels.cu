#include "comm/transport/gpu/arithmetic_kernels.hpp"
#include "gpu/kernels.cuh"

namespace cohort::detail {

template struct gpu::ForEach<comm::CombineArrays<std::uint8_t>>;
template struct gpu::ForEach<comm::CombineArrays<std::int16_t>>;
template struct gpu::ForEach<comm::CombineArrays<std::uint16_t>>;
template struct gpu::ForEach<comm::CombineArrays<std::uint32_t>>;
template struct gpu::ForEach<comm::CombineArrays<std::uint64_t>>;
template struct gpu::ForEach<comm::CombineArrays<float>>;
template struct gpu::ForEach<comm::CombineArrays<double>>;
template struct gpu::ForEach<comm::MultiplyComplexArrays<float>>;
template struct gpu::ForEach<comm::MultiplyComplexArrays<double>>;
template struct gpu::ForEach<comm::DivideArray<std::int64_t>>;
template struct gpu::ForEach<comm::DivideArray<std::uint64_t>>;
template struct gpu::ForEach<comm::DivideArray<float>>;
template struct gpu::ForEach<comm::DivideArray<double>>;

}  // namespace cohort::detail
