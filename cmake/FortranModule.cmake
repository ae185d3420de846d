# Builds cohort_f08 from its sources. The installed package uses this too, for another compiler.

# Sets COHORT_FORTRAN_BINDING to the ISO_Fortran_binding.h of the Fortran compiler, or to a false
# value. The C compiler's own may describe another compiler's arrays.
function(cohort_find_fortran_binding)
  set(hints "")
  if(CMAKE_Fortran_COMPILER_ID STREQUAL "GNU")
    execute_process(COMMAND ${CMAKE_Fortran_COMPILER} -print-file-name=include
                    OUTPUT_VARIABLE hints OUTPUT_STRIP_TRAILING_WHITESPACE)
  else()
    file(REAL_PATH ${CMAKE_Fortran_COMPILER} compiler)
    cmake_path(GET compiler PARENT_PATH bin)
    set(hints ${bin}/../include/flang ${bin}/../opt/compiler/include ${bin}/../include
              ${bin}/../../compiler/include ${CMAKE_Fortran_IMPLICIT_INCLUDE_DIRECTORIES})
  endif()
  find_file(COHORT_FORTRAN_BINDING ISO_Fortran_binding.h PATHS ${hints} NO_DEFAULT_PATH
            NO_CMAKE_FIND_ROOT_PATH DOC "The Fortran compiler's ISO_Fortran_binding.h")
endfunction()

# cohort_add_fortran_module(<target> <source directory> <module directory> [STATIC])
# Needs the target cohort::cohort, and C++ or C enabled beside Fortran.
function(cohort_add_fortran_module target sources modules)
  cohort_find_fortran_binding()
  if(NOT COHORT_FORTRAN_BINDING)
    message(FATAL_ERROR "cohort_f08 needs the ISO_Fortran_binding.h of ${CMAKE_Fortran_COMPILER}. "
                        "Set COHORT_FORTRAN_BINDING to its path.")
  endif()
  set(glue ${sources}/cohort_f08_glue.c)
  add_library(${target} ${ARGN} ${sources}/cohort_f08.f90 ${glue})
  if(CMAKE_CXX_COMPILER_LOADED)
    set_source_files_properties(${glue} PROPERTIES LANGUAGE CXX)
  endif()
  set_source_files_properties(${glue} PROPERTIES
    COMPILE_DEFINITIONS COHORT_FORTRAN_BINDING="${COHORT_FORTRAN_BINDING}")
  set_target_properties(${target} PROPERTIES Fortran_MODULE_DIRECTORY ${modules})
  file(MAKE_DIRECTORY ${modules})
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${modules}>)
  target_link_libraries(${target} PUBLIC cohort::cohort)
endfunction()
