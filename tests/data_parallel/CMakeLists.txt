cohort_add_mpi_test(data_parallel_test
  SOURCES ddp_test.cpp drift_test.cpp equivalence_test.cpp irregular_test.cpp loops_test.cpp
          reducer_test.cpp sampler_test.cpp
  RUNS shm:1 shm:2 shm:3 shm:4 mpi:2 mpi:3 hybrid:5 offload:4 single:3
       hosts:2+2 hosts:2+1 hosts:interleaved)
target_compile_options(data_parallel_test PRIVATE -Wno-dangling-else)
