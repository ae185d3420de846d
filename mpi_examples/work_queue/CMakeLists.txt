add_executable(work_queue main.cpp)
cohort_target_defaults(work_queue)
target_link_libraries(work_queue PRIVATE cohort::cohort)
