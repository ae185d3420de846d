# Gives a test the label "libtorch", and LibTorch one thread.
function(cohort_mark_libtorch_test test)
  set_property(TEST ${test} APPEND PROPERTY LABELS libtorch)
  set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT OMP_NUM_THREADS=1 MKL_NUM_THREADS=1)
endfunction()

# Apart from gpu_tests, because they take longer to compile than all of those.
add_custom_target(libtorch_gpu_tests)

# cohort_add_libtorch_test(<name> SOURCES <source>... RUNS <backend>:<ranks>...)
# As cohort_add_mpi_test, with the further label "libtorch". Without LibTorch it is skipped.
# <name>.gpu runs it with its tensors on a GPU, over NCCL.
function(cohort_add_libtorch_test name)
  if(NOT COHORT_WITH_LIBTORCH)
    cohort_add_skipped_test(${name} libtorch "built without LibTorch")
    cohort_add_skipped_test(${name}.gpu gpu "built without LibTorch")
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;RUNS")
  cohort_add_mpi_test(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE cohort_libtorch_static)
  foreach(run IN LISTS arg_RUNS)
    string(REPLACE ":" . test ${name}.${run})
    cohort_mark_libtorch_test(${test})
  endforeach()

  add_dependencies(libtorch_gpu_tests ${name})
  cohort_add_mpi_run(${name}.gpu nccl:2 ${CMAKE_COMMAND} -E env TEST_ON_GPU=1 $<TARGET_FILE:${name}> 2)
  set_tests_properties(${name}.gpu.nccl.2 PROPERTIES
                       LABELS gpu SKIP_REGULAR_EXPRESSION "skipped: needs a GPU")
  cohort_mark_libtorch_test(${name}.gpu.nccl.2)
endfunction()

add_test(NAME libtorch_finding COMMAND ${CMAKE_COMMAND} -G ${CMAKE_GENERATOR}
  -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} -S ${CMAKE_CURRENT_SOURCE_DIR}/finding -B finding)
cohort_mark_libtorch_test(libtorch_finding)

cohort_add_libtorch_test(libtorch_test
  SOURCES calls_test.cpp distributed_autograd_test.cpp distributed_optimizer_test.cpp
          distributed_passes_test.cpp tensor_test.cpp
  RUNS shm:3 mpi:2)
cohort_add_libtorch_test(libtorch_collectives_test SOURCES collectives_test.cpp RUNS shm:3 mpi:2)
cohort_add_libtorch_test(torchscript_test SOURCES torchscript_test.cpp RUNS shm:3)

if(COHORT_WITH_LIBTORCH AND COHORT_WITH_FORTRAN)
  add_executable(torchscript_fortran_test torchscript_test.f90)
  target_link_libraries(torchscript_fortran_test PRIVATE cohort::fortran cohort::libtorch)
  cohort_add_mpi_run(torchscript_fortran_test shm:2 $<TARGET_FILE:torchscript_fortran_test>
    ${PROJECT_SOURCE_DIR}/tests/fixtures/torchscript/dropout.pt ${CMAKE_CURRENT_BINARY_DIR}/saved)
  cohort_mark_libtorch_test(torchscript_fortran_test.shm.2)
else()
  cohort_add_skipped_test(torchscript_fortran_test libtorch "built without LibTorch or Fortran")
endif()

if(TARGET libtorch_parameter_server)
  cohort_add_driven_test(libtorch_parameter_server SCRIPT parameter_server_test.py LABEL examples
    RUNS shm:3 ENVIRONMENT PROGRAM=$<TARGET_FILE:libtorch_parameter_server>)
  cohort_mark_libtorch_test(libtorch_parameter_server.shm.3)
else()
  cohort_add_skipped_test(libtorch_parameter_server libtorch "built without LibTorch or examples")
endif()

add_subdirectory(data_parallel)
