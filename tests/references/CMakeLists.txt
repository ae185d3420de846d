cohort_add_test(references_parts_test weights_test.cpp heap_test.cpp)

# Beside the usual backends, which have a window wherever MPI makes one.
set(cohort_backend_polled COHORT_THREAD_LEVEL=single)
set(cohort_backend_messages_polled COHORT_ONE_SIDED=off COHORT_THREAD_LEVEL=single)
set(cohort_backend_pt2pt OMPI_MCA_osc=pt2pt COHORT_THREAD_LEVEL=serialized)
set(cohort_backend_sm_pt2pt OMPI_MCA_osc=sm,pt2pt COHORT_THREAD_LEVEL=serialized)
set(runs shm:1 shm:2 shm:4 polled:3 messages:3 messages_polled:2 mpi:2 single:3 hosts:2+1)
execute_process(COMMAND ${MPIEXEC_EXECUTABLE} --version OUTPUT_VARIABLE version ERROR_QUIET)
if(version MATCHES "(OpenRTE|Open MPI)\\) 4\\.")
  list(APPEND runs pt2pt:1+1 sm_pt2pt:2+1)
else()
  cohort_add_skipped_test(references_test.pt2pt hosts "only Open MPI 4 has osc/pt2pt"
                          NOT_APPLICABLE)
endif()

cohort_add_mpi_test(references_test
                    SOURCES session.cpp access_test.cpp lifetime_test.cpp values_test.cpp)
foreach(run IN LISTS runs)
  cohort_parse_run(${run})
  cohort_add_mpi_run(references_test ${run} $<TARGET_FILE:references_test> ${processes}
                     --gtest_filter=-Scale.*:Room.*)
endforeach()
foreach(run shm:2 messages_polled:2)
  cohort_add_mpi_run(references_scale ${run} $<TARGET_FILE:references_test> 2
                     --gtest_filter=Scale.*)
endforeach()
cohort_add_driven_test(references_room SCRIPT room_test.py LABEL jobs RUNS shm:2
                       ENVIRONMENT PROGRAM=$<TARGET_FILE:references_test>)
cohort_add_python_test(references_barriers SCRIPT barriers_test.py LABEL project)
cohort_add_gpu_test(references_gpu SOURCES gpu_test.cpp RUNS shm:2)

if(NOT COHORT_WITH_EXAMPLES)
  cohort_add_skipped_test(distributed_table examples "the examples are not built")
  return()
endif()
set(lines "row 0: 100 samples, sum 4950000" "row 1: 100 samples, sum 4950100"
          "row 998: 100 samples, sum 5049800")
foreach(run shm:3 messages:2)
  cohort_parse_run(${run})
  add_test(NAME distributed_table.${backend}.${ranks}
           COMMAND ${CMAKE_COMMAND} "-DCOMMAND=${launcher};$<TARGET_FILE:distributed_table>"
                   "-DLINES=${lines}" -P ${PROJECT_SOURCE_DIR}/tests/objects/expect_lines.cmake)
  set_tests_properties(distributed_table.${backend}.${ranks} PROPERTIES
                       ENVIRONMENT "${environment}" LABELS examples PROCESSORS ${ranks} TIMEOUT 60)
endforeach()
