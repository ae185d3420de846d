cohort_add_test(tensor_test tensor_test.cpp numerics_test.cpp)

# The same pinned bits must come from the narrower instruction sets.
foreach(simd baseline avx2)
  add_test(NAME tensor_test_${simd} COMMAND tensor_test)
  set_tests_properties(tensor_test_${simd} PROPERTIES
                       LABELS serial TIMEOUT 120 ENVIRONMENT COHORT_SIMD=${simd})
endforeach()
