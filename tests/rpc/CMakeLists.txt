cohort_add_mpi_test(rpc_test
  SOURCES calls_test.cpp context_test.cpp errors_test.cpp handlers_test.cpp load_test.cpp
          shutdown_test.cpp
  RUNS shm:1 shm:2 mpi:3 hybrid:4 single:3 hosts:2+1)
