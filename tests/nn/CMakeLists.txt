cohort_add_test(nn_test layers_test.cpp module_test.cpp pytorch_test.cpp)
