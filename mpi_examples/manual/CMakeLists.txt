# The programs that README.md and the pages under docs/ quote.
function(manual_program example)
  add_executable(manual_${example} ${example}.cpp)
  cohort_target_defaults(manual_${example})
  target_link_libraries(manual_${example} PRIVATE cohort::cohort ${ARGN})
  # The work is in the library, and this compiles faster.
  target_compile_options(manual_${example} PRIVATE -O0)
endfunction()

foreach(example first_steps inside_a_solver collectives recovering own_types tensors optimizers
                irregular_work own_gradients resuming preemptible remote_calls remote_values
                remote_training tracing)
  manual_program(${example})
endforeach()
if(COHORT_WITH_CUDA)
  manual_program(gpu cohort::cuda)
endif()

find_package(OpenMP QUIET COMPONENTS CXX)
manual_program(surrogate $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
cohort_disable_warning(manual_surrogate unknown-pragmas)

foreach(example collectives adjoint surrogate)
  if(COHORT_WITH_C)
    cohort_add_c_program(manual_c_${example} c_${example}.c)
  endif()
  if(COHORT_WITH_MPI_FORTRAN)
    cohort_add_fortran_program(manual_fortran_${example} fortran_${example}.f90)
  endif()
endforeach()
