cohort_add_gpu_test(device_test SOURCES copy_test.cpp stream_test.cpp)
cohort_add_gpu_test(compute_test SOURCES operations_test.cpp training_test.cpp)
cohort_add_gpu_test(simulator_test SOURCES simulator_test.cpp SIMULATED_ONLY)

# The real library, on a machine that hides any GPU that it has.
cohort_add_test(no_gpu_test no_gpu_test.cpp)
set_tests_properties(no_gpu_test PROPERTIES ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)

# gpu_test_with(<name> <suites> <option>...): also runs suites that are compiled for the CPU's tests.
function(gpu_test_with name suites)
  cohort_add_gpu_test(${name} ${ARGN})
  if(COHORT_WITH_CUDA)
    foreach(device simulated gpu)
      target_sources(${name}_${device} PRIVATE $<TARGET_OBJECTS:${suites}>)
    endforeach()
  endif()
endfunction()

if(COHORT_WITH_NCCL)
  set(over_nccl nccl:2)
endif()
gpu_test_with(gpu_comm_test comm_suites SOURCES collectives_test.cpp
              RUNS ${over_nccl} shm:1 shm:2 shm:3 shm:4 mpi:3 staged:2 staged:3 staged:4)
gpu_test_with(gpu_data_parallel_test data_parallel_suites SOURCES data_parallel_test.cpp
              RUNS ${over_nccl} shm:1 shm:2 shm:3 shm:4 single:2 staged:2 staged:3 staged:4)

if(COHORT_WITH_NCCL)
  cohort_add_gpu_test(over_nccl_test SOURCES over_nccl_test.cpp RUNS nccl:2 nccl:4)
  cohort_add_gpu_test(nccl_test SOURCES nccl_test.cpp nccl_teardown_test.cpp nccl_training_test.cpp
                      SIMULATED_ONLY RUNS shm:2 mpi:3 single:3)
  cohort_add_gpu_test(staging_warning_test SOURCES staging_warning_test.cpp SIMULATED_ONLY
                      RUNS shm:3 ENVIRONMENT SIMULATED_GPUS=1)
  # With the hardware tests' start-up, which the simulator refuses if it comes before main.
  cohort_add_gpu_test(nccl_version_test SOURCES nccl_version_test.cpp ../support/require_gpu.cpp
                      SIMULATED_ONLY RUNS shm:2)
  # simulated_run(<name> <backend>:<ranks> <variable>=<value> <program> <argument>...)
  function(simulated_run name run setting program)
    cohort_add_mpi_run(${name} ${run} ${CMAKE_COMMAND} -E env ${setting}
                       $<TARGET_FILE:${program}_simulated> ${ARGN})
    string(REPLACE ":" . test ${name}.${run})
    set_tests_properties(${test} PROPERTIES LABELS simulated)
  endfunction()
  foreach(version 22501 22606 22703 23007 23102)
    simulated_run(nccl_version_test.simulated.${version} shm:2 SIMULATED_NCCL=${version}
                  nccl_version_test)
  endforeach()
  simulated_run(gpu_comm_test.simulated.blocking nccl:2 NCCL_COMM_BLOCKING=1 gpu_comm_test
                --gtest_filter=Gpu*)
  cohort_add_test(real_nccl_test real_nccl_test.cpp)
else()
  cohort_add_skipped_test(nccl_test.simulated simulated "built without NCCL")
endif()
