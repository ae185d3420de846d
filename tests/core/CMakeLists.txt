cohort_add_test(core_test environment_test.cpp future_test.cpp memory_test.cpp view_test.cpp)
