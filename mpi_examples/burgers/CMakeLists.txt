add_library(burgers_solver STATIC solver.cpp differentiable_step.cpp)
cohort_target_defaults(burgers_solver)
target_include_directories(burgers_solver PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(burgers_solver PUBLIC cohort::cohort)

add_library(burgers_learning STATIC learning.cpp picture.cpp)
cohort_target_defaults(burgers_learning)
target_link_libraries(burgers_learning PUBLIC burgers_solver)

foreach(example in_situ remote_trainers recover_viscosity)
  add_executable(burgers_${example} ${example}.cpp)
  cohort_target_defaults(burgers_${example})
  target_link_libraries(burgers_${example} PRIVATE burgers_learning)
endforeach()

if(COHORT_WITH_MPI_FORTRAN)
  cohort_add_fortran_program(burgers_fortran
                             fortran/solver.f90 fortran/picture.f90 fortran/in_situ.f90)
endif()
