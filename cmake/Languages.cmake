# C and Fortran, neither of which is required. The C interface is built by the C++ compiler, so only
# its tests and examples need one for C.

include(CheckLanguage)
include(${CMAKE_CURRENT_LIST_DIR}/FortranModule.cmake)

option(COHORT_BUILD_FORTRAN "Build cohort::fortran, if a Fortran compiler is found" ON)

macro(cohort_enable_if_found language)
  check_language(${language})
  if(CMAKE_${language}_COMPILER)
    enable_language(${language})
  else()
    unset(CMAKE_${language}_COMPILER CACHE)  # Looks again next time, when one may be installed.
  endif()
endmacro()

# A language belongs to the directory that enables it, so a parent project must enable its own.
if(PROJECT_IS_TOP_LEVEL AND (COHORT_WITH_TESTS OR COHORT_WITH_EXAMPLES))
  cohort_enable_if_found(C)
endif()
if(PROJECT_IS_TOP_LEVEL AND COHORT_BUILD_FORTRAN)
  cohort_enable_if_found(Fortran)
endif()
set(COHORT_WITH_C "${CMAKE_C_COMPILER_LOADED}")

set(COHORT_WITH_FORTRAN OFF)
if(NOT COHORT_BUILD_FORTRAN)
  set(cohort_status_FORTRAN "skipped: COHORT_BUILD_FORTRAN is off")
elseif(NOT CMAKE_Fortran_COMPILER_LOADED AND PROJECT_IS_TOP_LEVEL)
  set(cohort_status_FORTRAN "skipped: did not find a Fortran compiler (gfortran)")
elseif(NOT CMAKE_Fortran_COMPILER_LOADED)
  set(cohort_status_FORTRAN "skipped: the parent project has not enabled Fortran")
elseif(CMAKE_Fortran_COMPILER_ID STREQUAL "GNU" AND CMAKE_Fortran_COMPILER_VERSION VERSION_LESS 12)
  # The first to support all of Fortran 2018's interoperability with C.
  set(cohort_status_FORTRAN "skipped: gfortran ${CMAKE_Fortran_COMPILER_VERSION} is older than 12")
else()
  include(CheckSourceCompiles)
  set(CMAKE_REQUIRED_QUIET ON)
  check_source_compiles(Fortran "
    interface
      subroutine take(x, text) bind(C)
        type(*), optional :: x(..)
        character(len=*) :: text
      end subroutine
    end interface
    end" COHORT_FORTRAN_HAS_DESCRIPTORS SRC_EXT f90)
  unset(CMAKE_REQUIRED_QUIET)
  cohort_find_fortran_binding()
  if(NOT COHORT_FORTRAN_HAS_DESCRIPTORS)
    set(cohort_status_FORTRAN "skipped: ${CMAKE_Fortran_COMPILER} lacks Fortran 2018's descriptors")
  elseif(NOT COHORT_FORTRAN_BINDING)
    set(cohort_status_FORTRAN "skipped: no ISO_Fortran_binding.h (set COHORT_FORTRAN_BINDING)")
  else()
    set(COHORT_WITH_FORTRAN ON)
    set(cohort_status_FORTRAN
      "${CMAKE_Fortran_COMPILER_ID} ${CMAKE_Fortran_COMPILER_VERSION} (${CMAKE_Fortran_COMPILER})")
  endif()
endif()

# The module does without MPI's own, but programs that own MPI do not.
set(COHORT_WITH_MPI_FORTRAN OFF)
if(COHORT_WITH_FORTRAN AND (COHORT_WITH_TESTS OR COHORT_WITH_EXAMPLES))
  find_package(MPI QUIET COMPONENTS Fortran)
  # Wrappers from two directories are likely to be those of two MPIs.
  cmake_path(GET MPI_CXX_COMPILER PARENT_PATH cohort_cxx_wrappers)
  cmake_path(GET MPI_Fortran_COMPILER PARENT_PATH cohort_fortran_wrappers)
  if(MPI_Fortran_HAVE_F08_MODULE AND cohort_cxx_wrappers STREQUAL cohort_fortran_wrappers)
    set(COHORT_WITH_MPI_FORTRAN ON)
  else()
    string(APPEND cohort_status_FORTRAN ", without the examples and tests that need mpi_f08")
  endif()
endif()

# cohort_add_c_program(<name> <source>...): strict C99. Needs COHORT_WITH_C.
function(cohort_add_c_program name)
  add_executable(${name} ${ARGN})
  cohort_target_defaults(${name})
  set_target_properties(${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:C>:-pedantic>)
  target_link_libraries(${name} PRIVATE cohort::cohort)
endfunction()

# cohort_add_fortran_program(<name> <source>...). Needs COHORT_WITH_MPI_FORTRAN.
function(cohort_add_fortran_program name)
  add_executable(${name} ${ARGN})
  cohort_target_defaults(${name})
  set_target_properties(${name} PROPERTIES
    Fortran_MODULE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name}_modules)
  target_link_libraries(${name} PRIVATE cohort::fortran MPI::MPI_Fortran)
endfunction()
