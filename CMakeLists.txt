cmake_minimum_required(VERSION 3.22)
project(cohort VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Distributed training and collectives for C++ programs on MPI")

option(COHORT_BUILD_EXAMPLES "Build examples and tools, if their dependencies are found"
       ${PROJECT_IS_TOP_LEVEL})
option(COHORT_BUILD_TESTS "Build tests, if their dependencies are found" ${PROJECT_IS_TOP_LEVEL})
option(COHORT_BUILD_BENCHMARKS "Build benchmarks, if their dependencies are found"
       ${PROJECT_IS_TOP_LEVEL})
option(COHORT_INSTALL "Install the library and its CMake package" ${PROJECT_IS_TOP_LEVEL})
option(COHORT_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)
include(cmake/Kernels.cmake)

add_subdirectory(lib)
if(COHORT_INSTALL)
  include(cmake/Install.cmake)
endif()
if(COHORT_WITH_EXAMPLES)
  add_subdirectory(mpi_examples)
  add_subdirectory(tools)
endif()
if(COHORT_WITH_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
if(COHORT_WITH_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(PROJECT_IS_TOP_LEVEL)
  cohort_print_summary()
endif()
