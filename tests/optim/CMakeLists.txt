cohort_add_test(optim_test optimizer_test.cpp pytorch_test.cpp update_test.cpp)
