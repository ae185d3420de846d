cohort_add_fortran_module(cohort_fortran ${CMAKE_CURRENT_SOURCE_DIR}
                          ${CMAKE_CURRENT_BINARY_DIR}/modules)
add_library(cohort::fortran ALIAS cohort_fortran)
cohort_library_defaults(cohort_fortran)
