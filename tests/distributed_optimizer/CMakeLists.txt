cohort_add_mpi_test(distributed_optimizer_test
  SOURCES trainers.cpp concurrency_test.cpp errors_test.cpp remote_module_test.cpp steps_test.cpp
  RUNS shm:1 shm:4 messages:3 single:3 hosts:2+1)
cohort_add_gpu_test(distributed_optimizer_gpu
  SOURCES trainers.cpp gpu_test.cpp gpu_sharing_test.cpp RUNS shm:2)

if(NOT COHORT_WITH_EXAMPLES)
  cohort_add_skipped_test(model_parallel_examples examples "the examples are not built")
  return()
endif()
cohort_mpi_command(two_ranks 2)
list(JOIN two_ranks "|" two_ranks)
set(settings SCRIPT examples_test.py LABEL examples
             ENVIRONMENT PROGRAMS=$<TARGET_FILE_DIR:model_parallel_one_step> "TWO_RANKS=${two_ranks}")
cohort_add_driven_test(model_parallel_examples CASES OneStep Pipeline Hybrid
                       RUNS shm:4 messages:3 hosts:2+1 ${settings})
# The launcher starts the server, and the test adds the trainers.
cohort_add_driven_test(parameter_server CASES ParameterServer RUNS shm:1 ${settings})
