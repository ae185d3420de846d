# Finds everything that the build uses. Nothing is downloaded, because compute nodes are offline.

# What the library needs. All that is missing is reported at once.

if(PROJECT_IS_TOP_LEVEL)
  # Not as a subproject: the parent shares the MPI target, and may use the old C++ bindings.
  set(MPI_CXX_SKIP_MPICXX ON)
endif()
find_package(Threads REQUIRED)
find_package(MPI 3.1 QUIET COMPONENTS CXX)
find_package(fmt 8 QUIET CONFIG)
find_package(nlohmann_json 3.9 QUIET CONFIG)
find_path(COHORT_XXHASH_INCLUDE_DIR xxhash.h DOC "Where xxhash.h is; its library is not used")
find_path(COHORT_PROTOZERO_INCLUDE_DIR protozero/pbf_builder.hpp DOC "Where protozero's folder is")
if(POLICY CMP0167)
  cmake_policy(SET CMP0167 OLD)  # RHEL's Boost has no CMake package, so this needs FindBoost.
endif()
find_package(Boost 1.66 QUIET COMPONENTS context)
find_package(cereal QUIET CONFIG)
if(TARGET cereal::cereal)
  include(${CMAKE_CURRENT_LIST_DIR}/package/repair-cereal.cmake)
else()
  set(cereal_FOUND OFF)  # Older releases are found, but have no such target.
endif()
include(${CMAKE_CURRENT_LIST_DIR}/Cblas.cmake)

set(cohort_missing "")
macro(cohort_require found description package hint)
  if(NOT ${found})
    string(APPEND cohort_missing "  ${description} (Debian: ${package}; or set ${hint})\n")
  endif()
endmacro()
cohort_require(MPI_CXX_FOUND "MPI 3.1 or later" libopenmpi-dev MPI_CXX_COMPILER)
cohort_require(cohort_cblas_found "a BLAS with cblas.h, or MKL" libopenblas-dev
               "COHORT_CBLAS_LIBRARIES and COHORT_CBLAS_INCLUDE_DIR")
cohort_require(fmt_FOUND "fmt 8 or later" libfmt-dev fmt_ROOT)
cohort_require(nlohmann_json_FOUND "nlohmann-json 3.9 or later" nlohmann-json3-dev
               nlohmann_json_ROOT)
cohort_require(COHORT_XXHASH_INCLUDE_DIR "xxHash 0.8 or later" libxxhash-dev
               COHORT_XXHASH_INCLUDE_DIR)
cohort_require(COHORT_PROTOZERO_INCLUDE_DIR "protozero 1.7 or later" libprotozero-dev
               COHORT_PROTOZERO_INCLUDE_DIR)
cohort_require(Boost_FOUND "Boost.Context 1.66 or later" libboost-context-dev Boost_ROOT)
cohort_require(cereal_FOUND "cereal 1.3.1 or later" libcereal-dev cereal_ROOT)
if(cohort_missing)
  message(FATAL_ERROR "Cohort needs these, and did not find them:\n${cohort_missing}")
endif()

# cohort_optional_part(<PART> <target> <description>...): sets COHORT_WITH_<PART> if the part is
# wanted and every target exists, and cohort_status_<PART> to the reason for the summary.
function(cohort_optional_part part)
  set(missing "")
  while(ARGN)
    list(POP_FRONT ARGN target description)
    if(NOT TARGET ${target})
      list(APPEND missing "${description}")
    endif()
  endwhile()
  list(JOIN missing ", " missing)

  set(COHORT_WITH_${part} OFF PARENT_SCOPE)
  if(NOT COHORT_BUILD_${part})
    set(cohort_status_${part} "skipped: COHORT_BUILD_${part} is off" PARENT_SCOPE)
  elseif(missing AND COHORT_REQUIRE_ALL_TESTS)
    message(FATAL_ERROR "COHORT_REQUIRE_ALL_TESTS is on, but did not find ${missing}")
  elseif(missing)
    set(cohort_status_${part} "skipped: did not find ${missing}" PARENT_SCOPE)
  else()
    set(cohort_status_${part} "yes" PARENT_SCOPE)
    set(COHORT_WITH_${part} ON PARENT_SCOPE)
  endif()
endfunction()

if(COHORT_BUILD_EXAMPLES)
  find_package(CLI11 2 QUIET CONFIG)
  find_package(ZLIB QUIET)
endif()
cohort_optional_part(EXAMPLES CLI11::CLI11 "CLI11 (libcli11-dev)" ZLIB::ZLIB "zlib (zlib1g-dev)")

if(COHORT_BUILD_TESTS)
  find_package(GTest QUIET CONFIG)
endif()
cohort_optional_part(TESTS GTest::gtest "GoogleTest (libgtest-dev)"
                           GTest::gmock "GoogleMock (libgmock-dev)")

if(COHORT_BUILD_BENCHMARKS)
  find_package(benchmark QUIET CONFIG)
endif()
cohort_optional_part(BENCHMARKS benchmark::benchmark "Google Benchmark (libbenchmark-dev)")

include(${CMAKE_CURRENT_LIST_DIR}/Cuda.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/Nccl.cmake)

set(COHORT_LIBTORCH AUTO CACHE STRING "Build cohort::libtorch: ON, OFF, or AUTO if it is found")
set_property(CACHE COHORT_LIBTORCH PROPERTY STRINGS AUTO ON OFF)
set(COHORT_LIBTORCH_ROOT "" CACHE PATH "The directory that holds LibTorch's include and lib")
include(${CMAKE_CURRENT_LIST_DIR}/LibTorch.cmake)
set(cohort_libtorch_obstacle "COHORT_LIBTORCH is off")
if(COHORT_LIBTORCH)
  cohort_find_libtorch()
endif()
string(TOUPPER "${COHORT_LIBTORCH}" cohort_libtorch_choice)
set(COHORT_WITH_LIBTORCH OFF)
if(NOT cohort_libtorch_obstacle)
  set(COHORT_WITH_LIBTORCH ON)
  set(cohort_status_LIBTORCH "${cohort_libtorch_version} (${cohort_libtorch_prefix})")
elseif(COHORT_LIBTORCH AND NOT cohort_libtorch_choice STREQUAL "AUTO")
  message(FATAL_ERROR "COHORT_LIBTORCH is on, but Cohort has no LibTorch: ${cohort_libtorch_obstacle}")
else()
  set(cohort_status_LIBTORCH "skipped: ${cohort_libtorch_obstacle}")
endif()

set(COHORT_ONNXRUNTIME AUTO CACHE STRING "Build cohort::onnxruntime: ON, OFF, or AUTO if it is found")
set_property(CACHE COHORT_ONNXRUNTIME PROPERTY STRINGS AUTO ON OFF)
set(COHORT_ONNXRUNTIME_ROOT "" CACHE PATH "The directory that holds ONNX Runtime's include and lib")
include(${CMAKE_CURRENT_LIST_DIR}/OnnxRuntime.cmake)
set(cohort_onnxruntime_obstacle "COHORT_ONNXRUNTIME is off")
if(COHORT_ONNXRUNTIME)
  string(REGEX REPLACE "/bin/[^/]*$" "" cohort_python_prefix "${COHORT_TORCH_PYTHON}")
  cohort_find_onnxruntime(${cohort_python_prefix})
endif()
string(TOUPPER "${COHORT_ONNXRUNTIME}" cohort_onnxruntime_choice)
set(COHORT_WITH_ONNXRUNTIME OFF)
if(NOT cohort_onnxruntime_obstacle)
  set(COHORT_WITH_ONNXRUNTIME ON)
  set(cohort_status_ONNXRUNTIME "${cohort_onnxruntime_version} (${cohort_onnxruntime_prefix})")
elseif(COHORT_ONNXRUNTIME AND NOT cohort_onnxruntime_choice STREQUAL "AUTO")
  message(FATAL_ERROR "COHORT_ONNXRUNTIME is on, but Cohort has no ONNX Runtime: "
                      "${cohort_onnxruntime_obstacle}")
else()
  set(cohort_status_ONNXRUNTIME "skipped: ${cohort_onnxruntime_obstacle}")
endif()

function(cohort_print_summary)
  set(kind static)
  if(BUILD_SHARED_LIBS)
    set(kind shared)
  endif()
  set(blas "supplied by the compiler")
  if(cohort_cblas_libraries)
    list(JOIN cohort_cblas_libraries " " blas)
  endif()
  foreach(line
      "Cohort ${PROJECT_VERSION}"
      "  Library        ${kind}, ${CMAKE_BUILD_TYPE}${CMAKE_CONFIGURATION_TYPES}"
      "  Compiler       ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} (${CMAKE_CXX_COMPILER})"
      "  MPI            ${MPI_CXX_VERSION} (${MPI_CXX_COMPILER})"
      "  CBLAS          ${blas}"
      "  fmt            ${fmt_VERSION} (${fmt_DIR})"
      "  nlohmann-json  ${nlohmann_json_VERSION} (${nlohmann_json_DIR})"
      "  cereal         ${cereal_VERSION} (${cereal_DIR})"
      "  CUDA           ${cohort_status_CUDA}"
      "  NCCL           ${cohort_status_NCCL}"
      "  Boost.Context  ${Boost_VERSION} (${Boost_INCLUDE_DIRS})"
      "  Fortran        ${cohort_status_FORTRAN}"
      "  LibTorch       ${cohort_status_LIBTORCH}"
      "  ONNX Runtime   ${cohort_status_ONNXRUNTIME}"
      "  Examples       ${cohort_status_EXAMPLES}"
      "  Tests          ${cohort_status_TESTS}"
      "  Benchmarks     ${cohort_status_BENCHMARKS}"
      "  Programs in    ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
      "  Installs to    ${CMAKE_INSTALL_PREFIX}")
    message(STATUS "${line}")
  endforeach()
endfunction()
