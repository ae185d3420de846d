include(${PROJECT_SOURCE_DIR}/cmake/PythonTests.cmake)

cohort_add_python_test(project.layers SCRIPT layers_test.py LABEL project)
cohort_add_python_test(project.package_installation SCRIPT packages_test.py LABEL project)

# Outside projects get this build's toolchain and flags, which also lets ccache reuse its objects.
set(toolchain "")
set(CMAKE_CUDA_ARCHITECTURES ${cohort_cuda_targets})
foreach(variable
    CMAKE_C_COMPILER CMAKE_C_FLAGS CMAKE_Fortran_COMPILER CMAKE_Fortran_FLAGS
    CMAKE_CXX_COMPILER CMAKE_CXX_COMPILER_LAUNCHER CMAKE_CXX_FLAGS CMAKE_PREFIX_PATH
    CMAKE_MAKE_PROGRAM MPI_CXX_COMPILER MPI_CXX_SKIP_MPICXX COHORT_CBLAS_LIBRARIES
    COHORT_CBLAS_INCLUDE_DIR COHORT_XXHASH_INCLUDE_DIR COHORT_PROTOZERO_INCLUDE_DIR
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

outside_project_test(add_subdirectory AddSubdirectory)
outside_project_test(missing_dependencies MissingDependencies)

find_package(Git QUIET)
if(GIT_FOUND)
  outside_project_test(fetch_content FetchContent)
else()
  cohort_add_skipped_test(project.fetch_content project "git was not found")
endif()

set(components "")
if(CMAKE_C_COMPILER)
  set(components c)
endif()
foreach(component fortran libtorch onnxruntime)
  if(TARGET cohort::${component})
    string(APPEND components " ${component}")
  endif()
endforeach()
set(archives $<TARGET_FILE:cohort_static>)
foreach(component libtorch onnxruntime)
  if(TARGET cohort::${component})
    string(APPEND archives |$<TARGET_FILE:cohort_${component}_static>)
  endif()
endforeach()
get_target_property(library_type cohort TYPE)
foreach(class ThisKind OtherKind)
  string(REGEX REPLACE "([a-z])([A-Z])" "\\1_\\2" name project.package.${class})
  string(TOLOWER ${name} name)
  if(NOT COHORT_INSTALL OR NOT PROJECT_IS_TOP_LEVEL)
    cohort_add_skipped_test(${name} project "this build makes no tarball")
    continue()
  endif()
  cohort_add_python_test(${name} SCRIPT tarball_test.py CASES ${class} LABEL project TIMEOUT 1500
    ENVIRONMENT ${environment} "COMPONENTS=${components}" LIBRARY_TYPE=${library_type}
                VERSION=${PROJECT_VERSION} "CPACK=${CMAKE_CPACK_COMMAND}"
                "ONNXRUNTIME_ROOT=${cohort_onnxruntime_prefix}"
                "LIBTORCH_ROOT=${cohort_libtorch_prefix}" "NM=${CMAKE_NM}" "ARCHIVES=${archives}")
endforeach()

# header_test(<name> <class of headers_test.py> <target whose users' flags apply> <compiler>)
function(header_test name class target compiler)
  set(name project.headers.${name})
  if(NOT compiler OR NOT TARGET ${target})
    cohort_add_skipped_test(${name} project "needs that compiler, and ${target}")
    return()
  endif()
  set(usage "$<JOIN:$<TARGET_PROPERTY:${target},INTERFACE_")
  cohort_add_python_test(${name} SCRIPT headers_test.py CASES ${class} LABEL project TIMEOUT 900
    ENVIRONMENT COMPILER=${compiler} PASSED=${CMAKE_CURRENT_BINARY_DIR}/passed_headers
                "INCLUDES=${usage}INCLUDE_DIRECTORIES>,|>" "DEFINITIONS=${usage}COMPILE_DEFINITIONS>,|>"
                "LIBTORCH_ROOT=${cohort_libtorch_prefix}")
endfunction()

find_program(COHORT_GXX g++ DOC "The GCC that checks the public headers")
find_program(COHORT_CLANG clang++ DOC "The Clang that checks the public headers")
header_test(gcc Core cohort "${COHORT_GXX}")
header_test(clang Core cohort "${COHORT_CLANG}")
header_test(libtorch.gcc LibTorch cohort_libtorch "${COHORT_GXX}")
header_test(libtorch.clang LibTorch cohort_libtorch "${COHORT_CLANG}")
