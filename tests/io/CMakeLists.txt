include(${PROJECT_SOURCE_DIR}/cmake/PythonTests.cmake)

cohort_add_test(io_test safetensors_test.cpp)
cohort_add_fuzzer(fuzz_safetensors fuzz_safetensors.cpp)

cohort_test_program(copy_safetensors copy_safetensors.cpp)
cohort_add_python_test(io_pytorch SCRIPT pytorch_test.py LABEL pytorch TORCH
  ENVIRONMENT PROGRAM=$<TARGET_FILE:copy_safetensors>)
