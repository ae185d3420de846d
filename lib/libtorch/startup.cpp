#include "libtorch/startup.hpp"

#ifdef COHORT_LIBTORCH_HAS_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#endif

#include "gpu/gpu.hpp"
#include "libtorch/fibers.hpp"

// The link line names this symbol, so that a static link keeps this file.
extern "C" const bool cohort_libtorch_started = [] {
  using namespace cohort::detail::libtorch;
  prepare_fibers();
  add_autograd();
  add_torchscript();
  add_script_files();
  add_aoti_packages();
#ifdef COHORT_LIBTORCH_HAS_CUDA
  cohort::detail::gpu::set_other_cache([] { c10::cuda::CUDACachingAllocator::emptyCache(); });
#endif
  return true;
}();
