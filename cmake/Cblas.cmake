# Finds a BLAS that really has the C interface. CMake's FindBLAS checks only the Fortran symbols
# and looks for no header. OpenBLAS is preferred unless BLA_VENDOR names another.

include(CheckCXXSourceCompiles)

set(COHORT_CBLAS_LIBRARIES "" CACHE STRING "Libraries that provide CBLAS; searched for if empty")

# Sets <result> to whether a matrix product compiles and links with <libraries>.
function(cohort_check_cblas result libraries)
  if(libraries MATCHES "ilp64")
    message(FATAL_ERROR "Cohort calls BLAS with 32-bit integers, but ${libraries} takes 64-bit "
                        "ones. Choose its lp64 form, as with BLA_VENDOR=Intel10_64lp.")
  endif()
  set(header cblas.h)
  set(CMAKE_REQUIRED_DEFINITIONS "")
  if(libraries MATCHES "mkl_(rt|intel|gf)" OR (NOT libraries AND CMAKE_CXX_FLAGS MATCHES "-qmkl"))
    set(header mkl_cblas.h)
    set(CMAKE_REQUIRED_DEFINITIONS -DCOHORT_CBLAS_IS_MKL)
  endif()
  set(cohort_cblas_definitions "${CMAKE_REQUIRED_DEFINITIONS}" CACHE INTERNAL "")

  set(hints "")
  foreach(library IN LISTS libraries)
    cmake_path(GET library PARENT_PATH directory)
    if(IS_ABSOLUTE "${directory}")
      list(APPEND hints "${directory}/../include" "${directory}/../../include")
    endif()
  endforeach()
  find_path(COHORT_CBLAS_INCLUDE_DIR ${header} HINTS ${hints}
            PATH_SUFFIXES openblas flexiblas blis mkl
            DOC "The directory that holds cblas.h or mkl_cblas.h")

  # Compiler wrappers such as Cray's supply the header by themselves.
  set(CMAKE_REQUIRED_INCLUDES ${PROJECT_SOURCE_DIR}/lib)
  if(COHORT_CBLAS_INCLUDE_DIR)
    list(APPEND CMAKE_REQUIRED_INCLUDES ${COHORT_CBLAS_INCLUDE_DIR})
  endif()
  set(CMAKE_REQUIRED_LIBRARIES ${libraries} Threads::Threads)
  set(CMAKE_REQUIRED_QUIET ON)
  check_cxx_source_compiles([[
    #include "tensor/cblas.hpp"
    int main() {
      float s = 1;
      double d = 1;
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, 1, 1, 1, 1, &s, 1, &s, 1, 0, &s, 1);
      cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, 1, 1, 1, 1, &d, 1, &d, 1, 0, &d, 1);
    }]] cohort_cblas_links)
  set(${result} ${cohort_cblas_links} PARENT_SCOPE)
  # Not cached, since the answer changes with the libraries.
  unset(cohort_cblas_links CACHE)
endfunction()

# Sets <result> to whether a CBLAS was found, and <libraries> to what to link.
function(cohort_search_cblas result libraries)
  if(DEFINED BLA_VENDOR)
    set(vendors ${BLA_VENDOR})
  elseif(DEFINED ENV{BLA_VENDOR})
    set(vendors $ENV{BLA_VENDOR})
  else()
    set(vendors OpenBLAS All)
  endif()
  set(BLA_SIZEOF_INTEGER 4)
  set(works OFF)
  foreach(BLA_VENDOR IN LISTS vendors)
    find_package(BLAS QUIET)
    if(NOT BLAS_FOUND)
      continue()
    endif()
    cohort_check_cblas(works "${BLAS_LIBRARIES}")
    if(NOT works)
      # The reference implementation keeps the C interface in a library of its own.
      find_library(COHORT_CBLAS_WRAPPER cblas)
      if(COHORT_CBLAS_WRAPPER)
        list(PREPEND BLAS_LIBRARIES ${COHORT_CBLAS_WRAPPER})
        cohort_check_cblas(works "${BLAS_LIBRARIES}")
      endif()
    endif()
    if(works)
      break()
    endif()
  endforeach()
  set(${result} ${works} PARENT_SCOPE)
  set(${libraries} "${BLAS_LIBRARIES}" PARENT_SCOPE)
endfunction()

if(COHORT_CBLAS_LIBRARIES)
  set(cohort_cblas_libraries ${COHORT_CBLAS_LIBRARIES})
  cohort_check_cblas(cohort_cblas_found "${cohort_cblas_libraries}")
else()
  cohort_search_cblas(cohort_cblas_found cohort_cblas_libraries)
endif()

if(cohort_cblas_found)
  add_library(cohort::cblas INTERFACE IMPORTED)
  target_link_libraries(cohort::cblas INTERFACE ${cohort_cblas_libraries})
  target_compile_definitions(cohort::cblas INTERFACE ${cohort_cblas_definitions})
  if(COHORT_CBLAS_INCLUDE_DIR)
    target_include_directories(cohort::cblas INTERFACE ${COHORT_CBLAS_INCLUDE_DIR})
  endif()
endif()
