cohort_add_mpi_test(rpc_test
  SOURCES calls_test.cpp context_test.cpp errors_test.cpp handlers_test.cpp load_test.cpp
          shutdown_test.cpp
  RUNS shm:1 shm:2 mpi:3 hybrid:4 single:3 hosts:2+1)

cohort_add_gpu_test(rpc_device_test SOURCES gpu_test.cpp RUNS shm:2)

cohort_test_program(rpc_job jobs.cpp ../jobs/scenario.cpp)
cohort_test_program(rpc_client client.cpp)

# rpc_job_test(<class of jobs_test.py> <backend>:<ranks>...)
function(rpc_job_test class)
  string(TOLOWER rpc_jobs.${class} name)
  cohort_add_driven_test(${name} SCRIPT jobs_test.py CASES ${class} RUNS ${ARGN} LABEL jobs
    ENVIRONMENT JOB=$<TARGET_FILE:rpc_job> CLIENT=$<TARGET_FILE:rpc_client>)
endfunction()

rpc_job_test(Programs shm:2)
rpc_job_test(Endings mpi:2)
rpc_job_test(Stalls hybrid:3)
rpc_job_test(LongHandlers hybrid:4)
rpc_job_test(OneRank shm:1)
rpc_job_test(Memory shm:2 mpi:2)

if(COHORT_WITH_EXAMPLES)
  cohort_add_driven_test(work_queue SCRIPT jobs_test.py CASES WorkQueue RUNS shm:1 hybrid:3
    LABEL examples ENVIRONMENT PROGRAM=$<TARGET_FILE:work_queue>)
else()
  cohort_add_skipped_test(work_queue examples "the examples are not built")
endif()
