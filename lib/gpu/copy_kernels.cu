#include "gpu/copy_kernels.hpp"
#include "gpu/kernels.cuh"

namespace cohort::detail::gpu {

template struct Map<Cast>;
template struct Map<ScaledCast>;
template struct Map<Fill>;
template struct MultiMap<Cast>;
template struct MultiMap<ScaledCast>;
template struct MultiMap<MoveWord<1>>;
template struct MultiMap<MoveWord<4>>;
template struct MultiMap<MoveWord<16>>;

}  // namespace cohort::detail::gpu
