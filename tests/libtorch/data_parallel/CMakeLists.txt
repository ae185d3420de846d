cohort_add_libtorch_test(libtorch_data_parallel_test
  SOURCES checkpoint_test.cpp engine_test.cpp fixture_test.cpp mistakes_test.cpp python_peer.cpp
          tensors_test.cpp training_test.cpp
  RUNS shm:1 shm:3 mpi:2)
if(NOT COHORT_WITH_LIBTORCH)
  return()
endif()

cohort_mpi_command(launcher 2)
list(JOIN launcher "|" launcher)
set(environment ${cohort_mpi_environment} OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 "LAUNCHER=${launcher}"
                PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/support)
cohort_add_python_test(libtorch_like_python SCRIPT like_python_test.py LABEL libtorch TORCH
  ENVIRONMENT ${environment} PROGRAM=$<TARGET_FILE:libtorch_data_parallel_test>)
if(COHORT_WITH_EXAMPLES)
  cohort_add_python_test(libtorch_cnn SCRIPT example_test.py LABEL libtorch TIMEOUT 300
    ENVIRONMENT ${environment} PROGRAM=$<TARGET_FILE:libtorch_cnn>)
endif()
