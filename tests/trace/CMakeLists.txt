cohort_test_program(trace_job jobs.cpp drifting_clock.cpp scarce_memory.cpp ../jobs/scenario.cpp)

# trace_test(<class of trace_test.py> <backend>:<ranks>...)
function(trace_test class)
  string(TOLOWER trace.${class} name)
  cohort_add_driven_test(${name} SCRIPT trace_test.py CASES ${class} RUNS ${ARGN} LABEL jobs
    ENVIRONMENT JOB=$<TARGET_FILE:trace_job>)
endfunction()

trace_test(Contents shm:4 single:4)
trace_test(Clocks shm:4 hosts:2+2)
trace_test(Failures shm:4 single:4)
trace_test(Silence single:4)
trace_test(Settings shm:4)

if(COHORT_WITH_EXAMPLES)
  cohort_add_driven_test(trace.training SCRIPT trace_test.py CASES Training RUNS hybrid:4
    LABEL examples ENVIRONMENT JOB=$<TARGET_FILE:manual_tracing>)
else()
  cohort_add_skipped_test(trace.training examples "the examples are not built")
endif()

if(COHORT_WITH_CUDA AND COHORT_NVTX_INCLUDE_DIR)
  cohort_add_gpu_test(nvtx_test SOURCES nvtx_test.cpp RUNS shm:2 SIMULATED_ONLY)
  target_include_directories(nvtx_test_objects SYSTEM PRIVATE ${COHORT_NVTX_INCLUDE_DIR})
else()
  cohort_add_skipped_test(nvtx_test.simulated simulated "built without NVTX")
endif()
