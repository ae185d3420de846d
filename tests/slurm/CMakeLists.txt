if(NOT COHORT_WITH_EXAMPLES OR NOT COHORT_PYTHON)
  cohort_add_skipped_test(slurm slurm "it needs the examples and Python")
  return()
endif()

set(environment ${cohort_mpi_environment} PROGRAMS=$<TARGET_FILE_DIR:train_fashion_mnist>)
if(COHORT_WITH_CUDA)
  list(APPEND environment SIMULATED=$<TARGET_FILE:train_fashion_mnist_simulated>)
endif()
add_test(NAME slurm COMMAND ${PROJECT_SOURCE_DIR}/scripts/cluster/with-slurm
                            ${COHORT_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/slurm_test.py -v)
set_tests_properties(slurm PROPERTIES ENVIRONMENT "${environment}"
                     LABELS slurm PROCESSORS 4 SKIP_RETURN_CODE 77 TIMEOUT 620)
