#pragma once

// MKL has its own name for the header of the C interface. cmake/Cblas.cmake finds out which it is.
#ifdef COHORT_CBLAS_IS_MKL
#include <mkl_cblas.h>  // IWYU pragma: export
#else
#include <cblas.h>  // IWYU pragma: export
#endif
