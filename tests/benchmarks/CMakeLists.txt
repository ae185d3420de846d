set(path PYTHONPATH=${PROJECT_SOURCE_DIR}/benchmarks)
cohort_add_python_test(compare.verdicts SCRIPT compare_test.py CASES Verdicts LABEL tools
                       ENVIRONMENT ${path})

if(NOT COHORT_WITH_BENCHMARKS)
  cohort_add_skipped_test(compare.command tools "the benchmarks are not built")
  return()
endif()
cohort_mpi_command(launcher 2)
list(JOIN launcher " " launcher)
cohort_add_python_test(compare.command SCRIPT compare_test.py CASES Command LABEL tools
  ENVIRONMENT ${cohort_mpi_environment} ${path} "LAUNCHER=${launcher}"
              BUILD_DIR=${PROJECT_BINARY_DIR})
