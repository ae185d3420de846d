#define COHORT_VECTOR_BYTES 16
#include "surrogate/cpu/tile_kernels.hpp"

namespace cohort::detail::surrogate {

constinit const KernelSet baseline_kernels = kernel_set("128-bit");

}  // namespace cohort::detail::surrogate
