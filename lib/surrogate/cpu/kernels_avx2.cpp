#define COHORT_VECTOR_BYTES 32
#include "surrogate/cpu/tile_kernels.hpp"

namespace cohort::detail::surrogate {

constinit const KernelSet avx2_kernels = kernel_set("AVX2");

}  // namespace cohort::detail::surrogate
