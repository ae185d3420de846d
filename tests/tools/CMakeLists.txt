if(NOT COHORT_WITH_EXAMPLES)
  cohort_add_skipped_test(cohort_info tools "the tools are not built")
  return()
endif()

cohort_add_test(info_report_test info_report_test.cpp)
target_link_libraries(info_report_test PRIVATE cohort_info nlohmann_json::nlohmann_json)

cohort_test_program(info_on_faulty_mpi info_on_faulty_mpi.cpp)
target_link_libraries(info_on_faulty_mpi PRIVATE cohort_info)

set(programs PROGRAM=$<TARGET_FILE:cohort-info> ON_FAULTY_MPI=$<TARGET_FILE:info_on_faulty_mpi>)
cohort_add_driven_test(cohort_info.report SCRIPT cohort_info_test.py CASES Report LABEL tools
                       RUNS shm:3 mpi:3 hosts:2+1 ENVIRONMENT ${programs})
cohort_add_driven_test(cohort_info.usage SCRIPT cohort_info_test.py CASES Usage LABEL tools
                       RUNS shm:3 ENVIRONMENT ${programs})

if(COHORT_WITH_NCCL)
  cohort_add_simulated_copy(cohort-info OBJECTS cohort-info cohort_info)
  add_dependencies(gpu_tests cohort-info)
  cohort_add_driven_test(cohort_info.simulated SCRIPT cohort_info_test.py CASES SimulatedGpus
                         LABEL simulated RUNS shm:3
                         ENVIRONMENT PROGRAM=$<TARGET_FILE:cohort-info_simulated>)
endif()
