cohort_add_gpu_test(device_test SOURCES copy_test.cpp stream_test.cpp)
cohort_add_gpu_test(compute_test SOURCES operations_test.cpp training_test.cpp)
cohort_add_gpu_test(simulator_test SOURCES simulator_test.cpp SIMULATED_ONLY)

# The real library, on a machine that hides any GPU that it has.
cohort_add_test(no_gpu_test no_gpu_test.cpp)
set_tests_properties(no_gpu_test PROPERTIES ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)
