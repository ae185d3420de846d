# The GPU's tests link these too.
add_library(comm_suites OBJECT property_test.cpp random_arrays.cpp)
cohort_test_settings(comm_suites)
# The serial references handle millions of elements.
set_source_files_properties(random_arrays.cpp PROPERTIES COMPILE_OPTIONS -O2)

cohort_add_test(write_prefetch_test write_prefetch_test.cpp)

find_package(Eigen3 QUIET CONFIG)
if(NOT TARGET Eigen3::Eigen)
  cohort_add_skipped_test(comm_test shm "did not find Eigen (libeigen3-dev)")
  return()
endif()

cohort_add_mpi_test(comm_test
  SOURCES async_test.cpp collectives_test.cpp mismatch_test.cpp runtime_test.cpp shapes_test.cpp
          $<TARGET_OBJECTS:comm_suites>
  RUNS shm:1 shm:2 shm:3 shm:4 shm:16 mpi:2 mpi:3 mpi:5 hybrid:4 hybrid:7 offload:5 single:3
       hosts:2+2 hosts:2+1 hosts:interleaved)
target_link_libraries(comm_test PRIVATE Eigen3::Eigen)

cohort_add_mpi_test(timeout_test SOURCES timeout_test.cpp
  RUNS shm:2 shm:4 mpi:3 hybrid:5 single:3 hosts:2+1)

cohort_add_mpi_test(messages_test SOURCES endpoint_test.cpp messages_test.cpp
  RUNS shm:1 shm:2 mpi:3 hybrid:4 single:3 hosts:2+1)

cohort_add_mpi_test(stop_request_test SOURCES stop_request_test.cpp RUNS shm:1 shm:3 hybrid:4)
