if(NOT COHORT_WITH_FORTRAN OR NOT COHORT_WITH_C)
  cohort_add_skipped_test(fortran_test fortran "there is no Fortran compiler, or none for C")
  return()
endif()

# The tests compare reals that are exact. They stay optimised, since that is where a wrong
# declaration would let the compiler keep an array in registers.
add_compile_options($<$<COMPILE_LANG_AND_ID:Fortran,GNU>:-std=f2018>
                    $<$<COMPILE_LANG_AND_ID:Fortran,GNU>:-Wno-compare-reals>)

# CMake would link with C++, which lacks the main() of some Fortran compilers.
function(cohort_link_as_fortran target)
  if(NOT CMAKE_Fortran_COMPILER_ID STREQUAL "GNU")
    set_target_properties(${target} PROPERTIES LINKER_LANGUAGE Fortran)
  endif()
endfunction()

# Without MPI's Fortran libraries, which the module must not need.
add_executable(fortran_test checks.f90 arrays.f90 collectives.f90 training.f90 main.f90)
cohort_target_defaults(fortran_test)
cohort_link_as_fortran(fortran_test)
add_custom_target(fortran_tests)
add_dependencies(fortran_tests fortran_test)
find_package(OpenMP QUIET COMPONENTS Fortran)
target_link_libraries(fortran_test PRIVATE cohort::fortran cohort_test_counting
                                           $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_Fortran>)
cohort_add_driven_test(fortran_test SCRIPT ../c/programs_test.py CASES Fortran LABEL fortran
  RUNS shm:3 mpi:2 ENVIRONMENT PROGRAM=$<TARGET_FILE:fortran_test>)

if(COHORT_PYTHON)
  add_test(NAME fortran_module_is_up_to_date
           COMMAND ${COHORT_PYTHON} -B ${PROJECT_SOURCE_DIR}/lib/fortran/generate.py --check)
  set_tests_properties(fortran_module_is_up_to_date PROPERTIES LABELS fortran)

  # The matrix of argument forms. The faults that it looks for are in the caller's code, and some
  # depend on how that is optimised.
  set(cells ${CMAKE_CURRENT_BINARY_DIR}/cells.f90)
  add_custom_command(OUTPUT ${cells} DEPENDS forms.py
    COMMAND ${COHORT_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/forms.py ${CMAKE_Fortran_COMPILER_ID}
            ${CMAKE_Fortran_COMPILER_VERSION} ${cells})
  add_library(fortran_forms STATIC checks.f90 forms.f90)
  set(modules ${CMAKE_CURRENT_BINARY_DIR}/forms_modules)
  set_target_properties(fortran_forms PROPERTIES Fortran_MODULE_DIRECTORY ${modules})
  target_include_directories(fortran_forms PUBLIC ${modules})
  target_link_libraries(fortran_forms PUBLIC cohort::fortran)
  foreach(level O0 O2)
    add_executable(fortran_forms_${level} ${cells})
    target_compile_options(fortran_forms_${level} PRIVATE -${level})
    cohort_link_as_fortran(fortran_forms_${level})
    target_link_libraries(fortran_forms_${level} PRIVATE fortran_forms)
  endforeach()
  # One after the other, since both would otherwise write the source.
  add_dependencies(fortran_forms_O2 fortran_forms_O0)
  add_dependencies(fortran_tests fortran_forms_O2)
  set(module $<TARGET_PROPERTY:cohort_fortran,Fortran_MODULE_DIRECTORY>)
  cohort_add_driven_test(fortran_forms SCRIPT forms_test.py LABEL fortran RUNS shm:2 ENVIRONMENT
    "PROGRAMS=$<TARGET_FILE:fortran_forms_O0>|$<TARGET_FILE:fortran_forms_O2>"
    "COMPILE=${CMAKE_Fortran_COMPILER}|-c|-I${modules}|-I${module}"
    COMPILER_ID=${CMAKE_Fortran_COMPILER_ID} COMPILER_VERSION=${CMAKE_Fortran_COMPILER_VERSION})
else()
  cohort_add_skipped_test(fortran_forms fortran "COHORT_PYTHON is not set")
endif()

if(NOT COHORT_WITH_MPI_FORTRAN)
  cohort_add_skipped_test(fortran_guest_test fortran "MPI has no mpi_f08 for this compiler")
  return()
endif()
cohort_add_fortran_program(fortran_guest_test checks.f90 guest.f90)
add_dependencies(fortran_tests fortran_guest_test)
cohort_add_driven_test(fortran_guest_test SCRIPT ../c/programs_test.py CASES FortranGuest
  LABEL fortran RUNS shm:3 ENVIRONMENT PROGRAM=$<TARGET_FILE:fortran_guest_test>)
