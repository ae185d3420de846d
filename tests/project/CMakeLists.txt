include(${PROJECT_SOURCE_DIR}/cmake/PythonTests.cmake)

cohort_add_python_test(project.layers SCRIPT layers_test.py LABEL project)
cohort_add_python_test(project.package_installation SCRIPT packages_test.py LABEL project)

# Outside projects get this build's toolchain and flags, which also lets ccache reuse its objects.
set(toolchain "")
set(CMAKE_CUDA_ARCHITECTURES ${cohort_cuda_targets})
foreach(variable
    CMAKE_CXX_COMPILER CMAKE_CXX_COMPILER_LAUNCHER CMAKE_CXX_FLAGS CMAKE_PREFIX_PATH
    CMAKE_MAKE_PROGRAM MPI_CXX_COMPILER MPI_CXX_SKIP_MPICXX COHORT_CBLAS_LIBRARIES
    COHORT_CBLAS_INCLUDE_DIR COHORT_XXHASH_INCLUDE_DIR
    COHORT_WERROR BUILD_SHARED_LIBS fmt_DIR nlohmann_json_DIR cereal_DIR
    CMAKE_CUDA_ARCHITECTURES CMAKE_CUDA_COMPILER_LAUNCHER CMAKE_CUDA_HOST_COMPILER CUDAToolkit_ROOT)
  if(${variable})
    string(APPEND toolchain "set(${variable} [[${${variable}}]] CACHE STRING \"\")\n")
  endif()
endforeach()
file(CONFIGURE OUTPUT toolchain.cmake CONTENT "${toolchain}" @ONLY)

cohort_mpi_command(launcher 2)
list(JOIN launcher "|" launcher)
set(environment ${cohort_mpi_environment} "LAUNCHER=${launcher}" "CMAKE=${CMAKE_COMMAND}"
    "CMAKE_GENERATOR=${CMAKE_GENERATOR}" "BUILD_DIR=${PROJECT_BINARY_DIR}" "CONFIG=$<CONFIG>")

function(outside_project_test name class)
  cohort_add_python_test(project.${name} SCRIPT build_test.py CASES ${class} LABEL project
                         TIMEOUT 900 ENVIRONMENT ${environment})
endfunction()

if(COHORT_INSTALL)
  outside_project_test(find_package FindPackage)
else()
  cohort_add_skipped_test(project.find_package project "COHORT_INSTALL is off")
endif()
outside_project_test(add_subdirectory AddSubdirectory)
outside_project_test(missing_dependencies MissingDependencies)

find_package(Git QUIET)
if(GIT_FOUND)
  outside_project_test(fetch_content FetchContent)
else()
  cohort_add_skipped_test(project.fetch_content project "git was not found")
endif()
