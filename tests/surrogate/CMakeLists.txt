cohort_add_mpi_test(surrogate_test
  SOURCES description_test.cpp drift_test.cpp onnx_training_test.cpp predicting_test.cpp trainer_test.cpp
  RUNS shm:1 shm:3 mpi:2 single:4)
target_link_libraries(surrogate_test PRIVATE ${CMAKE_DL_LIBS})

# MPI is never started in this one.
cohort_add_test(predictor_test kernels_test.cpp predictor_test.cpp)
target_link_libraries(predictor_test PRIVATE Threads::Threads)

foreach(simd baseline avx2)
  add_test(NAME predictor_test_${simd} COMMAND predictor_test)
  set_tests_properties(predictor_test_${simd} PROPERTIES
                       LABELS serial TIMEOUT 120 ENVIRONMENT COHORT_SIMD=${simd})
  cohort_add_mpi_run(surrogate_test.${simd} shm:1 ${CMAKE_COMMAND} -E env COHORT_SIMD=${simd}
                     $<TARGET_FILE:surrogate_test> --gtest_filter=Predicting.*)
endforeach()

cohort_add_fuzzer(fuzz_onnx fuzz_onnx.cpp)

add_library(run_models_objects OBJECT run_models.cpp)
cohort_test_settings(run_models_objects)
cohort_test_program(run_models $<TARGET_OBJECTS:run_models_objects>)
cohort_add_python_test(surrogate_onnx SCRIPT onnx_test.py LABEL pytorch TORCH TIMEOUT 300
  ENVIRONMENT ${cohort_mpi_environment} PROGRAM=$<TARGET_FILE:run_models>)

if(COHORT_WITH_LIBTORCH AND COHORT_WITH_ONNXRUNTIME)
  cohort_test_program(run_models_with_libraries $<TARGET_OBJECTS:run_models_objects>)
  target_link_libraries(run_models_with_libraries PRIVATE cohort::libtorch cohort::onnxruntime)
  cohort_add_python_test(surrogate_libraries SCRIPT libraries_test.py LABEL pytorch TORCH TIMEOUT 600
    ENVIRONMENT ${cohort_mpi_environment} OMP_NUM_THREADS=1 CXX=${CMAKE_CXX_COMPILER}
                TORCHINDUCTOR_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/inductor
                PROGRAM=$<TARGET_FILE:run_models_with_libraries> PLAIN=$<TARGET_FILE:run_models>)
else()
  cohort_add_skipped_test(surrogate_libraries pytorch "built without LibTorch or ONNX Runtime")
endif()

cohort_add_gpu_test(surrogate_gpu_test SOURCES gpu_test.cpp RUNS shm:3)
