add_executable(cohort_benchmarks all_reduce.cpp collectives.cpp harness.cpp probe.cpp training.cpp)
cohort_target_defaults(cohort_benchmarks)
target_include_directories(cohort_benchmarks PRIVATE ${PROJECT_SOURCE_DIR}/lib)
target_link_libraries(cohort_benchmarks PRIVATE cohort::cohort cohort::cblas benchmark::benchmark)
