cohort_add_test(autograd_test engine_test.cpp ops_test.cpp)
