include(${PROJECT_SOURCE_DIR}/cmake/PythonTests.cmake)

cohort_add_mpi_test(objects_test SOURCES collectives_test.cpp errors_test.cpp
                    RUNS shm:1 shm:2 shm:3 mpi:2 mpi:3 mpi:5 hybrid:4 hybrid:5 single:3
                         hosts:2+2 hosts:2+1 hosts:interleaved)

# A program of its own, because it replaces operator new.
cohort_add_mpi_test(objects_allocation_test SOURCES allocation_test.cpp RUNS shm:2)

# For the slow suite: it needs more memory than CI has.
cohort_add_mpi_test(large_object_tests SOURCES large_object_tests.cpp)

# objects_example(<name> <ranks> <line>...): the example must succeed and print just these lines.
function(objects_example name ranks)
  if(NOT COHORT_WITH_EXAMPLES)
    cohort_add_skipped_test(objects_${name} examples "the examples are not built")
    return()
  endif()
  cohort_mpi_command(launcher ${ranks})
  add_test(NAME objects_${name}
           COMMAND ${CMAKE_COMMAND} "-DCOMMAND=${launcher};$<TARGET_FILE:objects_${name}>"
                   "-DLINES=${ARGN}" -P ${CMAKE_CURRENT_SOURCE_DIR}/expect_lines.cmake)
  set_tests_properties(objects_${name} PROPERTIES ENVIRONMENT "${cohort_mpi_environment}"
                       LABELS examples PROCESSORS ${ranks} TIMEOUT 60)
endfunction()

set(all "[foo, 12, {1: 2}]")
objects_example(share 3
  "rank 0: all_gather ${all} gather ${all} broadcast_list ${all} broadcast [{1: 2}]"
  "rank 1: all_gather ${all} gather [] broadcast_list ${all} broadcast [{1: 2}]"
  "rank 2: all_gather ${all} gather [] broadcast_list ${all} broadcast [{1: 2}]")
objects_example(particles 3 "rank 0: bd of bd|c|a" "rank 1: c of bd|c|a" "rank 2: a of bd|c|a")
objects_example(messages 2 "float32[3, 2] of 0.5")
