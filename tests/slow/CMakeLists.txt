# Not a CTest test, since it needs more memory than CI may have: scripts/test-large.sh runs it.
cohort_add_mpi_test(large_tensor_tests SOURCES large_tensor_tests.cpp)
target_compile_options(large_tensor_tests PRIVATE -O3)
