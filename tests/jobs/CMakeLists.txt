cohort_add_mpi_test(two_hosts_test SOURCES two_hosts_test.cpp)
cohort_add_mpi_run(two_hosts_test hosts:2+2 $<TARGET_FILE:two_hosts_test>)
cohort_add_mpi_run(two_hosts_test hosts:2+1 $<TARGET_FILE:two_hosts_test>)
cohort_add_mpi_run(two_hosts_test hosts:interleaved $<TARGET_FILE:two_hosts_test>)
set_property(TEST two_hosts_test.hosts.2+2 APPEND PROPERTY ENVIRONMENT EXPECTED_HOSTS=AABB)
set_property(TEST two_hosts_test.hosts.2+1 APPEND PROPERTY ENVIRONMENT EXPECTED_HOSTS=AAB)
set_property(TEST two_hosts_test.hosts.interleaved APPEND PROPERTY ENVIRONMENT EXPECTED_HOSTS=ABAB)

cohort_test_program(job failing_jobs.cpp guest_jobs.cpp healthy_jobs.cpp scenario.cpp)
cohort_add_mpi_test(failing_test SOURCES failing_test.cpp)

set(other_blas ${CMAKE_CURRENT_BINARY_DIR}/other_blas)
foreach(setter MKL_Set_Num_Threads bli_thread_set_num_threads flexiblas_set_num_threads
               armpl_set_num_threads omp_set_num_threads)
  add_library(blas_${setter} MODULE other_blas.cpp)
  set_target_properties(blas_${setter} PROPERTIES OUTPUT_NAME ${setter} PREFIX ""
                                                  LIBRARY_OUTPUT_DIRECTORY ${other_blas})
  target_compile_definitions(blas_${setter} PRIVATE SETTER="${setter}"
    COUNT=$<IF:$<STREQUAL:${setter},bli_thread_set_num_threads>,long,int>)
  add_dependencies(job blas_${setter})
endforeach()

# job_test(<class of jobs_test.py> <backend>:<ranks>...)
function(job_test class)
  string(TOLOWER jobs.${class} name)
  cohort_add_driven_test(${name} SCRIPT jobs_test.py CASES ${class} RUNS ${ARGN} LABEL jobs
    ENVIRONMENT JOB=$<TARGET_FILE:job> FAILING_TEST=$<TARGET_FILE:failing_test>
                OTHER_BLAS=${other_blas})
endfunction()

job_test(Failures shm:4 mpi:4 hosts:2+2)
job_test(Guest shm:4 mpi:4)
foreach(class Endings Launcher Process Settings Room Harness)
  job_test(${class} shm:4)
endforeach()
