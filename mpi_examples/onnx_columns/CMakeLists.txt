if(NOT COHORT_WITH_FORTRAN)
  return()
endif()
find_package(OpenMP QUIET COMPONENTS Fortran)
add_executable(onnx_columns main.f90)
cohort_target_defaults(onnx_columns)
target_link_libraries(onnx_columns PRIVATE cohort::fortran
                                           $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_Fortran>)
if(NOT CMAKE_Fortran_COMPILER_ID STREQUAL "GNU")
  # CMake would link with C++, which lacks this compiler's main().
  set_target_properties(onnx_columns PROPERTIES LINKER_LANGUAGE Fortran)
endif()
