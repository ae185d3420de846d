# The GPU's tests link these too.
add_library(data_parallel_suites OBJECT
  batches_test.cpp ddp_test.cpp equivalence_test.cpp irregular_test.cpp loops_test.cpp
  reducer_test.cpp skipped_steps_test.cpp)
cohort_test_settings(data_parallel_suites)

cohort_add_mpi_test(data_parallel_test
  SOURCES drift_test.cpp sampler_test.cpp $<TARGET_OBJECTS:data_parallel_suites>
  RUNS shm:1 shm:2 shm:3 shm:4 mpi:2 mpi:3 hybrid:5 offload:4 single:3
       hosts:2+2 hosts:2+1 hosts:interleaved)
