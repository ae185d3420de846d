# The programs that README.md and the pages under docs/ quote.
foreach(example first_steps inside_a_solver collectives recovering remote_calls irregular_work own_gradients
                resuming tracing preemptible)
  add_executable(manual_${example} ${example}.cpp)
  cohort_target_defaults(manual_${example})
  target_link_libraries(manual_${example} PRIVATE cohort::cohort)
endforeach()

add_executable(manual_surrogate surrogate.cpp)
cohort_target_defaults(manual_surrogate)
find_package(OpenMP QUIET COMPONENTS CXX)
target_link_libraries(manual_surrogate PRIVATE cohort::cohort
                      $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
target_compile_options(manual_surrogate PRIVATE -Wno-unknown-pragmas)

foreach(example collectives adjoint surrogate)
  if(COHORT_WITH_C)
    cohort_add_c_program(manual_c_${example} c_${example}.c)
  endif()
  if(COHORT_WITH_MPI_FORTRAN)
    cohort_add_fortran_program(manual_fortran_${example} fortran_${example}.f90)
  endif()
endforeach()
