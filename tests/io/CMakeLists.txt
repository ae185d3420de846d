include(${PROJECT_SOURCE_DIR}/cmake/PythonTests.cmake)

cohort_add_test(io_test safetensors_test.cpp)

cohort_test_program(transpose_safetensors transpose_safetensors.cpp)
cohort_add_python_test(io_pytorch SCRIPT pytorch_test.py LABEL pytorch TORCH
  ENVIRONMENT PROGRAM=$<TARGET_FILE:transpose_safetensors>)
