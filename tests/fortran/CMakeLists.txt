if(NOT COHORT_WITH_FORTRAN OR NOT COHORT_WITH_C)
  cohort_add_skipped_test(fortran_test fortran "there is no Fortran compiler, or none for C")
  return()
endif()

# The tests compare reals that are exact. They stay optimised, since that is where a wrong
# declaration would let the compiler keep an array in registers.
add_compile_options($<$<COMPILE_LANG_AND_ID:Fortran,GNU>:-std=f2018>
                    $<$<COMPILE_LANG_AND_ID:Fortran,GNU>:-Wno-compare-reals>)

# Without MPI's Fortran libraries, which the module must not need.
add_executable(fortran_test checks.f90 arrays.f90 collectives.f90 training.f90 main.f90)
cohort_target_defaults(fortran_test)
find_package(OpenMP QUIET COMPONENTS Fortran)
target_link_libraries(fortran_test PRIVATE cohort::fortran cohort_test_counting
                                           $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_Fortran>)
cohort_add_driven_test(fortran_test SCRIPT ../c/programs_test.py CASES Fortran LABEL fortran
  RUNS shm:3 mpi:2 ENVIRONMENT PROGRAM=$<TARGET_FILE:fortran_test>)

if(CMAKE_Fortran_COMPILER_ID STREQUAL "GNU")
  add_test(NAME fortran_vector_subscripts COMMAND ${CMAKE_Fortran_COMPILER} -fsyntax-only
    -I$<TARGET_PROPERTY:cohort_fortran,Fortran_MODULE_DIRECTORY>
    ${CMAKE_CURRENT_SOURCE_DIR}/vector_subscripts.f90)
  set_tests_properties(fortran_vector_subscripts PROPERTIES LABELS fortran
    PASS_REGULAR_EXPRESSION "ASYNCHRONOUS.*outputs.*ASYNCHRONOUS.*parameters.*ASYNCHRONOUS.*gradients")
endif()

if(NOT COHORT_WITH_MPI_FORTRAN)
  cohort_add_skipped_test(fortran_guest_test fortran "MPI has no mpi_f08 for this compiler")
  return()
endif()
cohort_add_fortran_program(fortran_guest_test checks.f90 guest.f90)
cohort_add_driven_test(fortran_guest_test SCRIPT ../c/programs_test.py CASES FortranGuest
  LABEL fortran RUNS shm:3 ENVIRONMENT PROGRAM=$<TARGET_FILE:fortran_guest_test>)
