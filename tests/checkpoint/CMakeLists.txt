add_library(checkpoint_faults OBJECT faults.cpp)
cohort_test_settings(checkpoint_faults)

# The GPU's test links this too.
add_library(checkpoint_suites OBJECT resume_test.cpp)
cohort_test_settings(checkpoint_suites)

cohort_add_fuzzer(fuzz_checkpoint fuzz_checkpoint.cpp)
target_include_directories(fuzz_checkpoint_objects SYSTEM PRIVATE ${COHORT_XXHASH_INCLUDE_DIR})

cohort_add_mpi_test(checkpoint_test
  SOURCES divergence_test.cpp entries_test.cpp files_test.cpp fixture_test.cpp matching_test.cpp
          $<TARGET_OBJECTS:fuzz_checkpoint_objects>
          $<TARGET_OBJECTS:checkpoint_suites> $<TARGET_OBJECTS:checkpoint_faults>
  RUNS shm:1 hybrid:6 mpi:3 hosts:2+2)
target_link_libraries(checkpoint_test PRIVATE ${CMAKE_DL_LIBS})

cohort_add_gpu_test(checkpoint_gpu SOURCES gpu_test.cpp RUNS shm:4)
if(COHORT_WITH_CUDA)
  foreach(device simulated gpu)
    target_sources(checkpoint_gpu_${device} PRIVATE $<TARGET_OBJECTS:checkpoint_suites>)
  endforeach()
endif()

cohort_test_program(checkpoint_job job.cpp $<TARGET_OBJECTS:checkpoint_faults>)
target_link_libraries(checkpoint_job PRIVATE ${CMAKE_DL_LIBS})
cohort_add_driven_test(checkpoint_crashes SCRIPT crash_test.py LABEL jobs RUNS shm:2
                       ENVIRONMENT PROGRAM=$<TARGET_FILE:checkpoint_job>)

cohort_mpi_command(three_ranks 3)
list(JOIN three_ranks "|" three_ranks)
cohort_add_python_test(checkpoint_pytorch SCRIPT format_test.py LABEL pytorch TORCH
  ENVIRONMENT ${cohort_mpi_environment} "LAUNCHER=${three_ranks}"
              PROGRAM=$<TARGET_FILE:checkpoint_job> PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/support)
