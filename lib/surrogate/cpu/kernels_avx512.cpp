#define COHORT_VECTOR_BYTES 64
#include "surrogate/cpu/tile_kernels.hpp"

namespace cohort::detail::surrogate {

constinit const KernelSet avx512_kernels = kernel_set("AVX-512");

}  // namespace cohort::detail::surrogate
