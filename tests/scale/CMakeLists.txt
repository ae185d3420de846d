if(NOT COHORT_WITH_BENCHMARKS)
  cohort_add_skipped_test(scale jobs "the benchmarks are not built")
  return()
endif()
cohort_add_driven_test(scale.ranks SCRIPT scale_test.py CASES Counts LABEL jobs RUNS shm:16
                       ENVIRONMENT PROGRAM=$<TARGET_FILE:scale_in_ranks>)
cohort_add_driven_test(scale.sizes SCRIPT scale_test.py CASES Sizes LABEL jobs RUNS shm:2
                       ENVIRONMENT PROGRAM=$<TARGET_FILE:scale_in_sizes>)
