#pragma once

#include "core/error/namespaces.hpp"

// These act on the shared library that provides `cblas_sgemm`, and on no other BLAS in the process.

namespace cohort::detail::tensor {

/// Null if absent. Looks only in the BLAS and the libraries that it needs. LibTorch, for one, has
/// another BLAS and an OpenMP run time, whose threads are not Cohort's to set.
void* blas_function(const char* name);

struct BlasThreads {
  int count = 0;                             ///< 0 if unknown.
  const char* variable = "OMP_NUM_THREADS";  ///< The one that sets it.
};

BlasThreads blas_threads();

/// Sets the count, unless the environment does. Left alone, most libraries start a thread for every
/// core in every rank.
void limit_blas_threads(int count);

}  // namespace cohort::detail::tensor
